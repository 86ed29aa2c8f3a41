//! Compression, encodings, recognition and limits.

use std::io::{Cursor, Write};

use heapreplay_format::{Event, Record, Trace, read_text};
use zip::write::SimpleFileOptions;

use crate::{assert_says, import, notes, read, refusal, story};

const SAMPLE: &str = "7: malloc 0x10 24\n7: free 0x10\n";

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn zip(text: &str, method: zip::CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(method);
    archive.add_directory("traces", options).unwrap();
    archive.start_file("traces/first", options).unwrap();
    archive.write_all(text.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[test]
fn compression_encoding_and_line_ends_change_nothing() {
    let (head, tail) = SAMPLE.split_at(9);
    for variant in [
        gzip(SAMPLE),
        [gzip(head), gzip(tail)].concat(),
        [zstd(head), zstd(tail)].concat(),
        zip(SAMPLE, zip::CompressionMethod::Stored),
        zip(SAMPLE, zip::CompressionMethod::Deflated),
        format!("\u{feff}{SAMPLE}").into(),
        utf16(SAMPLE, u16::to_be_bytes),
        gzip(utf16(SAMPLE, u16::to_le_bytes)),
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace('\n', " \n\n\t\n").replace(' ', "\t").into(),
        SAMPLE.to_uppercase().into(),
    ] {
        assert_eq!(import(variant).unwrap(), import(SAMPLE).unwrap());
    }
}

#[test]
fn errors_count_lines_as_an_editor_does() {
    for end in ["\n", "\r\n", "\r"] {
        let text = format!("{SAMPLE}\n7: malloc 0x10\n").replace('\n', end);
        assert_says(refusal(text), "sample: line 4: expected");
    }
}

#[test]
fn an_invisible_character_in_a_record_is_named_or_noted() {
    assert_says(
        refusal("alloc address=1 size=2\nfree\u{a0}address=1\n"),
        "a no-break space",
    );
    assert_says(
        refusal(format!("{SAMPLE}7: free 0x10\u{1b}[0m\n")),
        "colour code",
    );
    assert_says(
        notes("--5-- free(0x10)\n--5--\u{a0}free(0x20)\n"),
        "not part of the trace: line 2",
    );
}

#[test]
fn much_output_before_the_first_record_is_skipped_even_if_it_resembles_another_format() {
    let text = [
        &b"caf\xe9\n".repeat(100_000),
        &b"v 1 2\n"[..],
        SAMPLE.as_bytes(),
    ]
    .concat();
    assert_eq!(story(&text), story(SAMPLE));
    assert_says(notes(&text), "100001 lines, from line 1");
}

#[test]
fn a_cut_stream_gives_a_correct_prefix_marked_incomplete() {
    let text: String = (1..40)
        .map(|n| format!("7: malloc {:#x} {}\n", n * 16, n * 111))
        .collect();
    let (packed, whole) = (gzip(&text), story(&text));
    let mut prefixes = 0;
    for cut in (0..packed.len())
        .map(|length| &packed[..length])
        .filter(|cut| import(cut).is_ok())
    {
        let mut told = story(cut);
        assert_eq!(told.pop().unwrap(), "incomplete");
        assert!(whole.starts_with(&told));
        prefixes += 1;
    }
    assert!(prefixes > packed.len() / 2);
}

#[test]
fn a_torn_last_line_is_incomplete_and_a_whole_one_needs_no_line_end() {
    for stump in ["7", "7: mal", "7: malloc 0x20"] {
        assert_eq!(
            story(format!("{SAMPLE}{stump}"))[2..],
            ["free 0x10", "incomplete"]
        );
    }
    assert_eq!(story(SAMPLE.trim_end()), story(SAMPLE));
}

#[test]
fn a_wrong_checksum_is_an_error() {
    let mut archive = zip(SAMPLE, zip::CompressionMethod::Stored);
    let digit = archive
        .windows(3)
        .position(|bytes| bytes == b"24\n")
        .unwrap();
    archive[digit] = b'3';
    assert_says(refusal(archive), "damaged");
}

#[test]
fn what_is_no_trace_is_refused_by_name() {
    assert_says(refusal(""), "the file is empty; we read .evlog");
    assert_says(refusal("hello\n"), "not a trace that we recognise; we read");
    assert_says(
        refusal(gzip(zstd(SAMPLE))),
        "one compressed file inside another",
    );
    let folder = tempfile::tempdir().unwrap();
    assert_says(Trace::open(&folder).unwrap_err().to_string(), "a directory");
    assert_says(
        Trace::open("/dev/zero").unwrap_err().to_string(),
        "limit of 1 MiB",
    );
}

#[test]
fn heaptracks_own_file_of_a_loop_is_no_bomb() {
    let pair = format!("+ 18 1 10\n- 10{}\n", " ".repeat(1009));
    let file = [zstd("v 10400 3\n"), zstd(pair.repeat(1024)).repeat(100)].concat();
    let is_free = |record: &&Record| matches!(record.event, Event::Free { .. });
    assert_eq!(
        import(file).unwrap().iter().filter(is_free).count(),
        100 << 10
    );
}

#[test]
fn a_bomb_is_refused_whatever_it_holds_and_however_it_is_packed() {
    let record = format!("7: free {}0x0\n", " ".repeat(1012));
    let mebibytes = [record.repeat(1024), "\n".repeat(1 << 20)];
    let best_gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let blank = format!("{}\n", " ".repeat((1 << 20) - 1));
    let pair = format!("7: malloc 0x10 24\n7: free {}0x10\n", " ".repeat(400));
    for bomb in [
        best_gzip(&pair.repeat(10_000)).repeat(1000),
        [zstd(SAMPLE), zstd(&mebibytes[0]).repeat(10_000)].concat(),
        zstd(&mebibytes[1]).repeat(10_000),
        [gzip(SAMPLE), best_gzip(&blank).repeat(10_000)].concat(),
        zip(
            &(SAMPLE.to_owned() + &blank.repeat(160)),
            zip::CompressionMethod::Deflated,
        ),
    ] {
        assert_says(refusal(bomb), "over 200 times, like a decompression bomb");
    }
    // Each has its thread's start as well.
    let allowed = zstd(&mebibytes[0]).repeat(64);
    assert_eq!(import(allowed).unwrap().len(), (64 << 10) + 1);
    assert_eq!(
        import(mebibytes[0].repeat(80)).unwrap().len(),
        (80 << 10) + 1
    );
}

#[test]
fn every_pass_over_a_growing_file_sees_the_same_records() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(SAMPLE.as_bytes()).unwrap();
    let trace = Trace::open(&file).unwrap();
    file.write_all(SAMPLE.as_bytes()).unwrap();
    drop(file);
    assert_eq!(trace.format(), "android");
    for _pass in 0..2 {
        assert_eq!(read(&trace).unwrap(), import(SAMPLE).unwrap());
    }
}

#[test]
fn small_text_files_are_decoded_and_limited() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&utf16("é = 1\r\n", u16::to_le_bytes))
        .unwrap();
    assert_eq!(read_text(&file, 8).unwrap(), "é = 1\n");
    assert_says(
        read_text(&file, 7).unwrap_err().to_string(),
        "limit of 7 bytes",
    );
}
