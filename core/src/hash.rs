//! Scattering bits. History's stored filters and the `sticky` route rest on these values, so they must never change.

/// SplitMix64's step from one state to the next.
pub const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's finaliser.
#[inline]
pub fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_first_value_of_splitmix64() {
        assert_eq!(super::mix(super::STEP), 0xe220_a839_7b1d_cdaf);
    }
}
