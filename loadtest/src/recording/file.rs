//! The recording format: a header, then one JSON object per line. Every later release must read it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use metafront::thrift::{Kind, Protocol, Scanner, Value, View};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::results::FileHeader;

const FORMAT: &str = "metafront-load recording";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Call {
        /// Microseconds since the first call.
        at_us: u64,
        connection: u64,
        method: String,
        arguments: Arguments,
        /// Whether any value in `arguments` was masked.
        masked: bool,
    },
    /// The reply to the call with this zero-based index was an exception.
    #[serde(rename = "refused")]
    Exception {
        call: u64,
    },
    Closed {
        connection: u64,
    },
}

/// Stored as Base64 of the compact protocol, regardless of the client's encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arguments(pub Value);

impl From<Arguments> for String {
    fn from(arguments: Arguments) -> Self {
        let mut bytes = Vec::new();
        arguments.0.encode(Protocol::Compact, &mut bytes);
        STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Arguments {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_complete = |bytes: &Vec<u8>| {
            let scanned = Scanner::new(Protocol::Compact, Kind::Struct).feed(bytes);
            scanned.is_ok_and(|progress| progress.done && progress.consumed == bytes.len())
        };
        let bytes = STANDARD.decode(text).ok().filter(is_complete);
        let value =
            bytes.and_then(|bytes| Value::decode(View::from_struct(Protocol::Compact, &bytes)));
        value.map(Self).ok_or("the arguments are not a valid Thrift struct")
    }
}

pub struct Writer(BufWriter<File>);

impl Writer {
    /// Creates a file that only its owner can read. Fails if `path` exists.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let mut writer = Self(BufWriter::new(file.map_err(|error| Error::for_file(path, error))?));
        let header = FileHeader { format: FORMAT.into(), version: VERSION };
        writer
            .write(&header)
            .and_then(|()| writer.flush())
            .map_err(|error| Error::for_file(path, error))?;
        Ok(writer)
    }

    pub fn write(&mut self, line: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, line)?;
        self.0.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    line: usize,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = BufReader::new(File::open(path).map_err(|error| Error::for_file(path, error))?);
        let mut reader = Self { path: path.into(), file, line: 0 };
        let first = reader.next_line()?;
        let header = String::from_utf8_lossy(&first);
        FileHeader::check_format(header.trim_start_matches('\u{feff}'), FORMAT, VERSION)
            .map_err(|error| Error::for_file(path, error))?;
        Ok(reader)
    }

    fn next_line(&mut self) -> Result<Vec<u8>, Error> {
        let mut line = Vec::new();
        self.file
            .read_until(b'\n', &mut line)
            .map_err(|error| Error::for_file(&self.path, error))?;
        self.line += 1;
        Ok(line)
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            let line = self.next_line()?;
            return match serde_json::from_slice(&line) {
                Ok(entry) => Ok(Some(entry)),
                // The end of the file, or a truncated line from a recorder that was killed.
                Err(_) if !line.ends_with(b"\n") => Ok(None),
                Err(_) if line.trim_ascii().is_empty() => continue,
                Err(_) => Err(Error::for_file(
                    &self.path,
                    format!("line {} is not a valid entry", self.line),
                )),
            };
        }
    }
}
