//! Lets serde read a [`Node`], forgiving whatever has one meaning: letter case, `yes` for `true`, a quoted
//! number, one value for a list of one. A field with no value counts as left out.

use std::str::FromStr;

use serde::de::{self, DeserializeSeed, Deserializer, Error, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Number, Value};

use super::misread::Misread;
use super::tree::{Entry, Kind, Node, same_word};
use crate::job::error::quoted;

/// The known spelling of a word, or the word itself.
pub(super) fn spelling<'a>(word: &'a str, known: &[&'a str]) -> &'a str {
    let exact = known.iter().find(|known| **known == word);
    exact.or_else(|| known.iter().find(|known| same_word(known, word))).map_or(word, |known| known)
}

impl Node<'_> {
    fn unexpected(&self, expected: &dyn de::Expected) -> Misread {
        let found = match &self.kind {
            Kind::Scalar { .. } => self.text().map_or(Unexpected::Unit, Unexpected::Str),
            Kind::List(_) => Unexpected::Seq,
            Kind::Map(_) => Unexpected::Map,
        };
        Misread::invalid_type(found, expected)
    }

    fn number<T: FromStr>(&self, expected: &'static str) -> Result<T, Misread> {
        self.text().and_then(|text| text.trim().parse().ok()).ok_or_else(|| self.unexpected(&expected))
    }

    /// The node as typed JSON. A plain scalar is a number only if JSON would write it so: `007` is text.
    fn to_json(&self) -> Result<Value, Misread> {
        Ok(match &self.kind {
            _ if self.is_null() => Value::Null,
            Kind::Scalar { text, plain } => match (&**text, text.parse::<Number>()) {
                ("true" | "True" | "TRUE", _) if *plain => Value::Bool(true),
                ("false" | "False" | "FALSE", _) if *plain => Value::Bool(false),
                (_, Ok(number))
                    if *plain && number.is_f64() && text.len() > 2 && !text.contains(['.', 'e', 'E']) =>
                {
                    let cause =
                        format!("{} has too many digits to stay exact; put it in quotes", quoted(text));
                    return Err(Misread::new(self.line, cause));
                }
                (_, Ok(number)) if *plain => Value::Number(number),
                _ => Value::String(text.to_string()),
            },
            Kind::List(items) => items.iter().map(Node::to_json).collect::<Result<_, _>>()?,
            Kind::Map(entries) => {
                let pairs = entries.iter().map(|entry| Ok((entry.key.to_string(), entry.value.to_json()?)));
                Value::Object(pairs.collect::<Result<_, Misread>>()?)
            }
        })
    }
}

impl<'de> Deserializer<'de> for &Node<'_> {
    type Error = Misread;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        match &self.kind {
            _ if self.is_null() => visitor.visit_unit(),
            Kind::Scalar { text, .. } => visitor.visit_str(text),
            Kind::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Kind::Map(entries) => {
                visitor.visit_map(Entries { rest: entries.iter(), fields: &[], current: None })
            }
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        match self.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.unexpected(&"true or false")),
        }
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        visitor.visit_i32(self.number("a whole number")?)
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        visitor.visit_u16(self.number("a small whole number")?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        visitor.visit_u32(self.number("a whole number, 0 or more")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        match self.text() {
            Some(_) => visitor.visit_seq(Items(std::slice::from_ref(self).iter().enumerate())),
            None => self.deserialize_any(visitor),
        }
    }

    /// Only raw JSON, which is how params are kept, asks for this.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Misread> {
        self.to_json()?.deserialize_newtype_struct(name, visitor).map_err(Misread::custom)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misread> {
        let Kind::Map(entries) = &self.kind else { return Err(self.unexpected(&visitor)) };
        visitor.visit_map(Entries { rest: entries.iter(), fields, current: None })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misread> {
        let word =
            self.text().ok_or_else(|| self.unexpected(&format!("one of: {}", words.join(", ")).as_str()))?;
        visitor.visit_enum(spelling(word, words).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u64 f32 f64 char str string bytes byte_buf unit unit_struct tuple tuple_struct map
        identifier ignored_any
    }
}

struct Items<'n, 'a>(std::iter::Enumerate<std::slice::Iter<'n, Node<'a>>>);

impl<'de> de::SeqAccess<'de> for Items<'_, '_> {
    type Error = Misread;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misread> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item).map(Some).map_err(|misread| misread.within(index, item.line))
    }
}

struct Entries<'n, 'a> {
    rest: std::slice::Iter<'n, Entry<'a>>,
    /// Empty for a map whose keys the user chooses.
    fields: &'static [&'static str],
    current: Option<&'n Entry<'a>>,
}

impl<'de> de::MapAccess<'de> for Entries<'_, '_> {
    type Error = Misread;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misread> {
        let fields = self.fields;
        let is_left_out =
            |entry: &Entry| entry.value.is_null() && fields.contains(&spelling(&entry.key, fields));
        self.current = self.rest.find(|entry| !is_left_out(entry));
        let Some(entry) = self.current else { return Ok(None) };
        let key = seed.deserialize(spelling(&entry.key, fields).into_deserializer());
        key.map(Some).map_err(|misread: Misread| Misread { line: Some(entry.line), ..misread })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Misread> {
        let entry = self.current.ok_or_else(|| Misread::custom("a value has no key"))?;
        let field = spelling(&entry.key, self.fields);
        seed.deserialize(&entry.value).map_err(|misread| misread.within(field.escape_debug(), entry.line))
    }
}
