//! Reading JSON Lines from a file or from standard input, in bounded memory.
//!
//! The whole input is validated before any of it is used, so a bad line changes nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// This is twice the size of the largest message, which leaves room for spaces and escapes.
const MAX_LINE_BYTES: u64 = 32 << 20;

/// Passes the value on each line to `validate`, and then returns all the values again. The path `-`
/// means standard input.
///
/// The second pass reads a temporary copy, because standard input cannot be read twice and a file
/// could change in between.
pub(super) fn read_validated<T: DeserializeOwned>(
    path: &Path,
    validate: &mut dyn FnMut(T) -> Result<()>,
) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let (name, input): (_, Box<dyn Read>) = if path == "-" {
        ("standard input".into(), Box::new(io::stdin()))
    } else {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::new(format!("{name}: {error}")))?;
        (name, Box::new(file))
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut copy = BufWriter::new(tempfile::tempfile()?);
    for (line, number) in lines(text).zip(1_u64..) {
        line.and_then(|line| validate_and_copy(line.trim(), validate, &mut copy))
            .map_err(|error| Error::new(format!("{name}, line {number}: {error}")))?;
    }
    let mut copy = copy.into_inner().map_err(Error::new)?;
    copy.rewind()?;
    Ok(lines(copy).map(|line| parse(&line?)))
}

fn validate_and_copy<T: DeserializeOwned>(
    line: &str,
    validate: &mut dyn FnMut(T) -> Result<()>,
    copy: &mut impl Write,
) -> Result<()> {
    if !line.is_empty() {
        validate(parse(line)?)?;
        writeln!(copy, "{line}")?;
    }
    Ok(())
}

/// Splits text into lines, which may end with LF, CRLF or CR.
fn lines(text: impl Read) -> impl Iterator<Item = Result<String>> {
    let mut text = BufReader::new(text);
    std::iter::from_fn(move || read_to_line_feed(&mut text)).flatten()
}

/// Reads up to the next LF, and splits what it has read at each CR. Returns `None` at the end.
fn read_to_line_feed(text: &mut impl BufRead) -> Option<Vec<Result<String>>> {
    let mut chunk = String::new();
    Some(match text.take(MAX_LINE_BYTES).read_line(&mut chunk) {
        Ok(0) => return None,
        Ok(bytes) if (bytes as u64) < MAX_LINE_BYTES => {
            chunk.trim_end().split('\r').map(|line| Ok(line.into())).collect()
        }
        Ok(_) => vec![Err(Error::new(format!("it is longer than {MAX_LINE_BYTES} bytes")))],
        Err(error) => vec![Err(error.into())],
    })
}

fn parse<T: DeserializeOwned>(line: &str) -> Result<T> {
    if !line.trim().starts_with('{') {
        return Err(Error::new(
            "each line must be one JSON object, with no array, comment or fence around it",
        ));
    }
    // serde_json sees only this line, so its line number would be wrong.
    serde_json::from_str(line.trim())
        .map_err(|error| Error::new(error.to_string().replace(" at line 1 column ", " at column ")))
}
