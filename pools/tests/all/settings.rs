//! Sizes and classes as text.

use heapreplay_pools::{Class, parse_size};
use proptest::prelude::*;

use crate::{arena, bytes, seeded};

fn error(text: &str) -> String {
    text.parse::<Class>().unwrap_err().to_string()
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for text in [
        "16384",
        "16K",
        "16k",
        " 16 KiB ",
        "16kb",
        "16384B",
        "0.015625M",
    ] {
        assert_eq!(parse_size(text), Ok(16384), "{text}");
    }
    assert_eq!(parse_size("1.5G"), Ok(3 << 29));
    assert_eq!(parse_size("18446744073709551615"), Ok(u64::MAX));
    for text in [
        "",
        "K",
        ".K",
        "-1",
        "1.5",
        "1.024",
        "1,024",
        "16Q",
        "16 K B",
        "16777216T",
        "1e3",
        "1é",
    ] {
        assert!(
            parse_size(text)
                .unwrap_err()
                .to_string()
                .contains("is not a size"),
            "{text}"
        );
    }
}

#[test]
fn a_class_is_written_with_all_its_settings() {
    let class: Class = " MVFF : Extend_By = 16 KiB , fit=LAST, slot-high,\r\n"
        .parse()
        .unwrap();
    let all = "mvff:extend-by=16K,mean-size=32,align=16,slot-high=true,arena-high=false,fit=last,spare=0.75";
    assert_eq!(class.to_string(), all);
    let changed = class.with_settings("fit=first").unwrap();
    assert_eq!(changed.to_string(), all.replace("last", "first"));
    for all in [
        "mv:extend-by=64K,mean-size=32,max-size=64K,align=16",
        "mfs:extend-by=64K,unit-size=64,align=8",
        "slab",
        "bump",
    ] {
        assert_eq!(
            all.split(':')
                .next()
                .unwrap()
                .parse::<Class>()
                .unwrap()
                .to_string(),
            all
        );
    }
}

#[test]
fn a_bad_class_is_refused_with_what_would_do() {
    assert_eq!(
        error("amc"),
        r#"there is no pool class "amc"; there are mvff, mv, mfs, slab, bump"#
    );
    assert_eq!(
        error("mfs:fit=last"),
        r#"mfs has no setting "fit"; it takes extend-by, unit-size, align"#
    );
    assert_eq!(
        error("bump:a=1"),
        r#"bump has no setting "a"; it takes none"#
    );
    assert_eq!(
        error("mvff:fit=best"),
        r#"mvff fit: "best" is not first or last"#
    );
    assert_eq!(
        error("mvff:align=24"),
        r#"mvff align: "24" is not a power of two up to 1G"#
    );
    assert_eq!(
        error("mvff:spare=nan"),
        r#"mvff spare: "nan" is not a fraction from 0 to 1"#
    );
    assert_eq!(
        error("mv:extend-by=0"),
        r#"mv extend-by: "0" is not from 1 to 1T"#
    );
    let hostile = error(&"\x1b[2J".repeat(10_000));
    assert!(hostile.len() < 200 && !hostile.contains('\x1b'));
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_class_that_parses_round_trips_and_can_be_tried(
        text in "(mvff|mv|mfs):((extend-by|align|mean-size|unit-size|spare|fit|\\PC)=[0-9]{1,4}(\\.[0-9]{1,45})?[kMT]?,){0,2}",
    ) {
        if let Ok(class) = text.parse::<Class>() {
            prop_assert_eq!(class.to_string().parse(), Ok(class.clone()));
            if let Ok(mut heap) = class.create(&arena()) {
                _ = heap.alloc(bytes(1));
                prop_assert_eq!(heap.check(), Ok(()));
            }
        }
    }
}

#[test]
fn settings_that_imitate_the_mps_are_written_only_when_set() {
    for (class, ending) in [
        ("mvff:fence=16", "spare=0.75,fence=16"),
        ("mv:newest-first", "align=16,newest-first=true"),
        ("mfs:header=16", "align=8,header=16"),
    ] {
        let written = class.parse::<Class>().unwrap().to_string();
        assert!(written.ends_with(ending), "{written}");
    }
}

#[test]
fn fences_and_headers_keep_blocks_aligned_and_apart() {
    let aligned = |align| std::alloc::Layout::from_size_align(20, align).unwrap();
    for (class, layout, positions) in [
        ("mvff:fence=4", bytes(20), [16, 80]),
        ("mv:fence=15,align=1", bytes(20), [15, 65]),
        ("mvff:fence=4", aligned(256), [256, 768]),
        ("mfs:header=16,unit-size=40", bytes(20), [16, 56]),
    ] {
        let mut heap = class.parse::<Class>().unwrap().create(&arena()).unwrap();
        let blocks = [(); 2].map(|()| heap.alloc(layout).unwrap());
        let found = blocks.map(|block| heap.position(block).unwrap());
        assert_eq!(found, positions, "{class}");
        // SAFETY: the block is live, and has this layout.
        unsafe { heap.free(blocks[0], layout) };
        assert_eq!(heap.alloc(layout), Ok(blocks[0]), "{class}");
        heap.check().unwrap();
    }
}
