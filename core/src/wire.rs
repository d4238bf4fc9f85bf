//! How the core's own types travel in protobuf, so that events, snapshots and records keep their newtypes.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::id::{Fence, JobId, RunId, WorkerId};
use crate::time::{Span, WallTime};

/// A value that is one integer on the wire.
pub trait Scalar: Copy + Send + Sync {
    fn to_wire(self) -> u64;
    /// `None` for a value that this version does not know, which must stop the node rather than be guessed at.
    fn from_wire(value: u64) -> Option<Self>;
}

/// The error for bytes that are well-formed protobuf and still mean nothing to this version.
pub(crate) fn malformed(why: impl Into<String>) -> DecodeError {
    // prost has no other way for a hand-written `Message` to say what is wrong.
    #[allow(deprecated)]
    DecodeError::new(why.into())
}

pub(crate) fn scalar<T: Scalar>(value: u64) -> Result<T, DecodeError> {
    T::from_wire(value).ok_or_else(|| malformed(format!("unknown {} {value}", std::any::type_name::<T>())))
}

/// Makes a type a message with one integer field.
macro_rules! scalar_message {
    ($name:ty, $to:expr, $from:expr) => {
        impl $crate::wire::Scalar for $name {
            fn to_wire(self) -> u64 {
                $to(self)
            }

            fn from_wire(value: u64) -> Option<Self> {
                $from(value)
            }
        }

        impl prost::Message for $name {
            fn encode_raw(&self, buffer: &mut impl bytes::BufMut) {
                prost::encoding::uint64::encode(1, &$crate::wire::Scalar::to_wire(*self), buffer);
            }

            fn merge_field(
                &mut self,
                _: u32,
                wire_type: prost::encoding::WireType,
                buffer: &mut impl bytes::Buf,
                context: prost::encoding::DecodeContext,
            ) -> Result<(), prost::DecodeError> {
                let mut value = 0;
                prost::encoding::uint64::merge(wire_type, &mut value, buffer, context)?;
                *self = $crate::wire::scalar(value)?;
                Ok(())
            }

            fn encoded_len(&self) -> usize {
                prost::encoding::uint64::encoded_len(1, &$crate::wire::Scalar::to_wire(*self))
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    };
}
pub(crate) use scalar_message;

/// Declares an enum whose variants each have a stored number and the word that users see. The first is the default.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $number:literal $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$note])* $variant = $number,)+
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[$name] = &[$($name::$variant),+];

            /// The word that users see.
            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $word,)+
                }
            }

            /// The variant that a word names, in any letter case.
            pub fn from_word(word: &str) -> Option<$name> {
                Self::ALL.iter().copied().find(|variant| variant.as_str().eq_ignore_ascii_case(word))
            }
        }

        impl Default for $name {
            fn default() -> $name {
                Self::ALL[0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        $crate::wire::scalar_message!($name, |variant| variant as u64, |value| match value {
            $($number => Some($name::$variant),)+
            _ => None,
        });
    };
}
pub(crate) use words;

scalar_message!(JobId, |id: JobId| id.0, |value| Some(JobId(value)));
scalar_message!(RunId, |id: RunId| id.0, |value| Some(RunId(value)));
scalar_message!(WorkerId, |id: WorkerId| id.0, |value| Some(WorkerId(value)));
scalar_message!(Fence, |fence: Fence| fence.0, |value| Some(Fence(value)));
scalar_message!(WallTime, |time: WallTime| time.0 as u64, |value| Some(WallTime(value as i64)));
scalar_message!(Span, Span::as_millis, |value| Some(Span::from_millis(value)));

impl Scalar for u64 {
    fn to_wire(self) -> u64 {
        self
    }

    fn from_wire(value: u64) -> Option<u64> {
        Some(value)
    }
}

impl Scalar for u32 {
    fn to_wire(self) -> u64 {
        self.into()
    }

    fn from_wire(value: u64) -> Option<u32> {
        value.try_into().ok()
    }
}

impl Scalar for Option<WallTime> {
    fn to_wire(self) -> u64 {
        self.map_or(i64::MIN, |time| time.0) as u64
    }

    fn from_wire(value: u64) -> Option<Self> {
        Some((value as i64 != i64::MIN).then_some(WallTime(value as i64)))
    }
}

/// One field of many rows, stored as differences between neighbours. Ids rise by one and instants repeat, so
/// a row costs about a byte a column.
#[derive(Clone, Debug, PartialEq)]
pub struct Column<T>(pub Vec<T>);

impl<T: Scalar> Column<T> {
    fn differences(&self) -> impl Iterator<Item = u64> {
        self.0.iter().scan(0u64, |previous, value| {
            let difference =
                value.to_wire().wrapping_sub(std::mem::replace(previous, value.to_wire())) as i64;
            Some(((difference << 1) ^ (difference >> 63)) as u64)
        })
    }

    fn packed_len(&self) -> usize {
        self.differences().map(encoding::encoded_len_varint).sum()
    }
}

impl<T> Default for Column<T> {
    fn default() -> Self {
        Column(Vec::new())
    }
}

impl<T> Deref for Column<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for Column<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T: Scalar> Message for Column<T> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        encoding::encode_key(1, WireType::LengthDelimited, buffer);
        encoding::encode_varint(self.packed_len() as u64, buffer);
        self.differences().for_each(|difference| encoding::encode_varint(difference, buffer));
    }

    fn merge_field(
        &mut self,
        _: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut differences = Vec::new();
        encoding::sint64::merge_repeated(wire_type, &mut differences, buffer, context)?;
        let mut value = 0u64;
        self.0.reserve(differences.len());
        for difference in differences {
            value = value.wrapping_add_signed(difference);
            self.0.push(scalar(value)?);
        }
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        delimited_len(self.packed_len())
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// Text that is shared rather than copied.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(pub Arc<str>);

impl<T: Into<Arc<str>>> From<T> for Text {
    fn from(text: T) -> Text {
        Text(text.into())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Message for Text {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        encode_bytes(self.as_bytes(), buffer);
    }

    fn merge_field(
        &mut self,
        _: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut text = String::new();
        encoding::string::merge(wire_type, &mut text, buffer, context)?;
        *self = text.into();
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        delimited_len(self.len())
    }

    fn clear(&mut self) {
        *self = Text::default();
    }
}

/// A definition: JSON on the wire and on disk, parsed and shared in memory.
#[derive(Debug, Default, PartialEq)]
pub struct Json<T>(pub Arc<T>);

impl<T: Serialize> Json<T> {
    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(512);
        serde_json::to_writer(&mut bytes, &*self.0).expect("definitions have only string keys");
        bytes
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Json(self.0.clone())
    }
}

impl<T> From<T> for Json<T> {
    fn from(value: T) -> Self {
        Json(Arc::new(value))
    }
}

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize + DeserializeOwned + Default + Send + Sync> Message for Json<T> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        encode_bytes(&self.bytes(), buffer);
    }

    fn merge_field(
        &mut self,
        _: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut text = String::new();
        encoding::string::merge(wire_type, &mut text, buffer, context)?;
        *self = serde_json::from_str::<T>(&text).map_err(|error| malformed(error.to_string()))?.into();
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        delimited_len(self.bytes().len())
    }

    fn clear(&mut self) {
        *self = Json::default();
    }
}

fn encode_bytes(bytes: &[u8], buffer: &mut impl BufMut) {
    encoding::encode_key(1, WireType::LengthDelimited, buffer);
    encoding::encode_varint(bytes.len() as u64, buffer);
    buffer.put_slice(bytes);
}

fn delimited_len(length: usize) -> usize {
    encoding::key_len(1) + encoding::encoded_len_varint(length as u64) + length
}
