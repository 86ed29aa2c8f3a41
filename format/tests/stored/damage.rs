use std::io::{self, Write};

use heapreplay_format::{Address, Event, Record, Writer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::workload::calls;
use crate::{before_cut, evlog, read_bytes};

const HEADER_BYTES: usize = 28;
const PER_BLOCK: usize = 40;

/// Some records, their log, and where each of its blocks ends.
fn sample() -> (Vec<Record>, Vec<u8>, Vec<usize>) {
    let mut records = calls(3 * PER_BLOCK, 10);
    records[50].event = Event::Mark {
        text: "half".into(),
    };
    let log = evlog(&records, PER_BLOCK);
    let end = |blocks| evlog(&records[..blocks * PER_BLOCK], PER_BLOCK).len() - 13;
    let ends = (1..=3).map(end).collect();
    (records, log, ends)
}

fn assert_blocks_before(byte: usize, harmed: &[u8], records: &[Record], ends: &[usize]) {
    let read = read_bytes(harmed);
    if byte < HEADER_BYTES {
        assert!(read.is_err(), "byte {byte}: {read:?}");
    } else {
        let whole = ends.iter().filter(|&&end| end <= byte).count() * PER_BLOCK;
        assert_eq!(
            before_cut(&read.unwrap()).0,
            &records[..whole],
            "byte {byte}"
        );
    }
}

#[test]
fn a_log_cut_at_any_byte_gives_its_whole_blocks_marked_incomplete() {
    let (records, log, ends) = sample();
    for byte in 0..log.len() {
        assert_blocks_before(byte, &log[..byte], &records, &ends);
    }
}

#[test]
fn a_log_with_any_bit_flipped_gives_the_blocks_before_it_marked_incomplete() {
    let (records, log, ends) = sample();
    for bit in 0..8 * log.len() {
        let mut harmed = log.clone();
        harmed[bit / 8] ^= 1 << (bit % 8);
        assert_blocks_before(bit / 8, &harmed, &records, &ends);
    }
}

#[test]
fn a_missing_block_or_an_appended_log_is_noticed() {
    let (records, log, ends) = sample();
    let read = read_bytes([&log[..ends[0]], &log[ends[1]..]].concat()).unwrap();
    let reason = format!("the log is damaged at byte {}", ends[0]);
    assert_eq!(before_cut(&read), (&records[..PER_BLOCK], reason));
    assert_eq!(before_cut(&read_bytes(log.repeat(2)).unwrap()).0, records);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut log = evlog(&[], 1);
    log[8] = 2;
    let error = read_bytes(log).unwrap_err();
    assert!(
        error.contains("version 2") && error.contains("newer heapreplay"),
        "{error}"
    );
}

#[test]
fn there_is_no_version_0() {
    let mut log = evlog(&[], 1);
    log[8] = 0;
    let checksum = crc32fast::hash(&log[..HEADER_BYTES - 4]);
    log[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    assert!(read_bytes(log).unwrap_err().contains("header is damaged"));
}

#[test]
fn neither_end_marker_may_hold_or_be_followed_by_anything() {
    let reason = |log| before_cut(&read_bytes(log).unwrap()).1;
    for kind in [3, 4] {
        let holding = log_of_blocks([(kind, vec![0])]);
        assert_eq!(reason(holding), "the log is damaged at byte 28");
        let followed = [log_of_blocks([(kind, Vec::new())]), vec![0]].concat();
        assert!(reason(followed).contains("has other data"));
    }
}

/// A disk that fills once, and then has room again.
struct Disk {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() == self.room {
            self.room = usize::MAX;
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes
            .write(&bytes[..bytes.len().min(self.room - self.bytes.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn nothing_is_written_after_the_disk_was_full() {
    let (records, log, ends) = sample();
    for room in [ends[0], ends[0] + 20] {
        let mut disk = Disk {
            bytes: Vec::new(),
            room,
        };
        let mut writer = Writer::new(&mut disk).unwrap();
        let flushed = records.chunks(PER_BLOCK).map(|block| {
            let written = block.iter().try_for_each(|record| writer.write(record));
            written.and(writer.flush()).map_err(|error| error.kind())
        });
        let full = Err(io::ErrorKind::StorageFull);
        assert_eq!(flushed.collect::<Vec<_>>(), [Ok(()), full, full]);
        assert!(writer.finish().is_err());
        assert_eq!(disk.bytes, log[..room]);
    }
}

/// A log of one block with these columns and true checksums, built as `src/evlog/mod.rs` says.
fn log_of(columns: [&[u8]; 7]) -> Vec<u8> {
    fn put(bytes: &mut Vec<u8>, mut number: usize) {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    let mut payload = Vec::new();
    for column in columns {
        put(&mut payload, column.len());
        if !column.is_empty() {
            let packed = zstd::bulk::compress(column, 1).unwrap();
            put(&mut payload, packed.len());
            payload.extend(packed);
        }
    }
    log_of_blocks([(1, payload), (3, Vec::new())])
}

fn log_of_blocks<const N: usize>(blocks: [(u8, Vec<u8>); N]) -> Vec<u8> {
    let mut log = evlog(&[], 1)[..HEADER_BYTES].to_vec();
    let mut summed = log[..HEADER_BYTES - 4].to_vec();
    for (kind, payload) in blocks {
        let frame = [&[kind][..], &(payload.len() as u32).to_le_bytes(), &[0; 4]].concat();
        summed.extend(frame.iter().chain(&payload));
        log.extend(
            frame
                .iter()
                .chain(&crc32fast::hash(&summed).to_le_bytes())
                .chain(&payload),
        );
    }
    log
}

const GENERAL: u8 = 207;

#[test]
fn events_and_fields_from_other_versions_do_not_disturb_the_rest() {
    let unknown = [99, 3, b'n', b'e', b'w'];
    let with_extra_field = [12, 3, 7, 0xff, 0x01];
    let with_missing_field = [22, 1, 0x20];
    let general = [&unknown[..], &with_extra_field, &with_missing_field].concat();
    let read = read_bytes(log_of([&[GENERAL; 3], &[], &[], &[], &[], &[], &general])).unwrap();
    let expected = [
        Event::Unknown {
            code: 99,
            data: "new".into(),
        },
        Event::ThreadStart { tid: 7 },
        Event::ArenaExtend {
            arena: Address(0x10),
            size: 0,
        },
    ];
    assert_eq!(read, expected.map(Record::from));
}

#[test]
fn blocks_that_expand_without_giving_records_are_damage() {
    let (none, null_free, context) = (&[][..], 206, 224);
    let too_large = vec![null_free; (4 << 20) + 1];
    for (ops, unused) in [
        (&too_large[..], none),
        (&[context; 1000], none),
        (none, &[0; 1000]),
    ] {
        let read = read_bytes(log_of([ops, unused, none, none, none, none, none])).unwrap();
        assert_eq!(
            before_cut(&read),
            (&[][..], "the log is damaged at byte 28".into())
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nonsense_under_a_true_checksum_is_damage_and_no_panic(
        ops in prop::collection::vec(prop_oneof![16..24_u8, 192..=255_u8, any::<u8>()], 1..12),
        data in prop::collection::vec(prop_oneof![0..66_u8, Just(0xff), any::<u8>()], 200),
    ) {
        let read = read_bytes(log_of([&ops, &data, &data, &data, &data, &data, &data])).unwrap();
        prop_assert!(before_cut(&read).0.len() <= ops.len());
    }
}
