//! Tags and descriptors against worked examples.

use restride_common::DataType::{F32, U4};
use restride_common::{Block, ErrorKind, MemoryDesc, Tag};

#[test]
fn named_and_meta_tags_become_letters() {
    let spellings = [
        ("nchw", 4, "abcd"),
        ("NHWC", 4, "acdb"),
        ("nChw16c", 4, "aBcd16b"),
        ("hwio", 4, "cdba"),
        ("OIhw16i16o", 4, "ABcd16b16a"),
        ("hwigo", 5, "decab"),
        ("gOIhw8i16o2i", 5, "aBCde8c16b2c"),
        ("axb", 5, "acdeb"),
        ("xba", 4, "cdba"),
        ("xcab", 3, "cab"),
        ("aBx16b", 1, "a"),
        ("ABx16a16b", 1, "A16a"),
        ("aBCx16c16b", 2, "aB16b"),
        ("x", 1, "a"),
        ("aB1b", 2, "ab"),
        ("abx", 0, ""),
    ];
    for (text, rank, letters) in spellings {
        assert_eq!(Tag::parse(text, rank).unwrap().to_string(), letters, "{text}");
    }
}

#[test]
fn malformed_tags_are_refused_with_their_text() {
    for text in [
        "",
        "ab",
        "abd",
        "aab",
        "aBc",
        "abc4b",
        "aBc0b",
        "aBc4",
        "aBc4B",
        "aBc4d",
        "a b c",
        "nchq",
        "abç",
        "axxb",
        "aBc99999999999999999999b",
    ] {
        let error = Tag::parse(text, 3).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidTag, "{text}");
        assert!(error.problem().contains(text), "{error}");
    }
}

#[test]
fn a_doubly_blocked_dim_has_its_lowest_digit_innermost() {
    let desc = MemoryDesc::new(&[20, 20, 3, 3], F32, "ABcd8b16a2b").unwrap();
    assert_eq!(
        (desc.padded_dims(), desc.strides()),
        (&[32, 32, 3, 3][..], vec![4608, 2304, 768, 256])
    );
    assert_eq!(desc.size_in_bytes(), 9216 * 4);
    assert_eq!(desc.offset_of(&[17, 5, 1, 2]), Some(4608 + 768 + 512 + 2 * 32 + 2 + 1));
    let from_fields = MemoryDesc::with_inner_blocks(
        desc.dims(),
        F32,
        &desc.strides(),
        &[(1, 8), (0, 16), (1, 2)],
        desc.padded_dims(),
        0,
    );
    assert_eq!(from_fields.unwrap(), desc);
}

#[test]
fn digits_may_come_in_any_order() {
    let blocks =
        [(0, 32, 16), (0, 4, 4), (1, 4, 1)].map(|(dim, size, stride)| Block { dim, size, stride });
    let swizzled = MemoryDesc::with_blocks(&[128, 4], F32, &blocks, 0).unwrap();
    assert_eq!(swizzled.offset_of(&[33, 2]), Some(16 + 4 + 2));
}

#[test]
fn views_keep_every_element_where_it_is() {
    let whole = MemoryDesc::new(&[3, 21, 4, 6], F32, "aBcd8b").unwrap();
    let window = whole.window(&[2, 12, 4, 3], &[1, 5, 0, 2]).unwrap();
    let (permuted, merged) =
        (whole.permute(&[3, 0, 1, 2]).unwrap(), whole.reshape(&[3, 21, 2, 12]).unwrap());
    for number in 0..2 * 12 * 4 * 3 {
        let [a, b, c, d] = [number / 144, number / 12 % 12, number / 3 % 4, number % 3];
        assert_eq!(window.offset_of(&[a, b, c, d]), whole.offset_of(&[a + 1, b + 5, c, d + 2]));
        assert_eq!(permuted.offset_of(&[d, a, b, c]), whole.offset_of(&[a, b, c, d]));
        assert_eq!(merged.offset_of(&[a, b, c / 2, c % 2 * 6 + d]), whole.offset_of(&[a, b, c, d]));
    }
    assert_eq!(whole.reshape(&[63, 24]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        whole.window(&[3, 21, 4, 6], &[0, 1, 0, 0]).unwrap_err().kind(),
        ErrorKind::DimsMismatch
    );
    assert_eq!(whole.shifted(-1).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn only_a_whole_tensor_owns_its_spare_nibble() {
    let whole = MemoryDesc::row_major(&[3, 3], U4).unwrap();
    assert_eq!((whole.size_in_bytes(), whole.spare_nibble()), (5, Some(9)));
    assert_eq!(whole.window(&[3, 3], &[0, 0]).unwrap().spare_nibble(), None);
}

#[test]
fn sizes_that_overflow_are_refused() {
    let huge = 1 << 40;
    let results = [
        MemoryDesc::row_major(&[huge, huge], F32),
        MemoryDesc::row_major(&[usize::MAX], U4),
        MemoryDesc::new(&[2, 2], F32, "AB4294967296a4294967296b"),
        MemoryDesc::with_strides(&[2, 2], F32, &[isize::MAX, 1], 0),
        MemoryDesc::with_strides(&[2], F32, &[1], usize::MAX),
    ];
    for result in results {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::SizeOverflow);
    }
}
