use proptest::prelude::*;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

use super::*;
use crate::security::stream::{MaybeTlsStream, Stream};

/// Reverses each payload, so that a wrong frame boundary corrupts the data.
struct ReversingLayer(usize);

impl Layer for ReversingLayer {
    fn capacity(&self) -> usize {
        self.0
    }

    fn wrap(&mut self, plaintext: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        output.extend(plaintext.iter().rev());
        Ok(())
    }

    fn unwrap(&mut self, mut wrapped: BytesMut) -> io::Result<Bytes> {
        wrapped.reverse();
        Ok(wrapped.freeze())
    }
}

fn build_stream(pipe: DuplexStream, capacity: Option<usize>) -> Stream<DuplexStream> {
    let frames = capacity.map_or_else(Frames::new_unwrapped, |capacity| {
        Frames::new_wrapped(ReversingLayer(capacity))
    });
    Stream::new_framed(MaybeTlsStream::Plaintext(pipe), Protection::Authentication, frames)
}

async fn transfer_writes(writes: &[Vec<u8>], pipe_size: usize, capacity: Option<usize>) -> Vec<u8> {
    let (sender, receiver) = duplex(pipe_size);
    let (mut sender, mut receiver) =
        (build_stream(sender, capacity), build_stream(receiver, capacity));
    let mut received = Vec::new();
    let send = async {
        for pair in writes.chunks(2) {
            let mut buffers = Buf::chain(&pair[0][..], pair.get(1).map_or(&[][..], |last| last));
            sender.write_all_buf(&mut buffers).await?;
        }
        sender.shutdown().await
    };
    tokio::try_join!(send, receiver.read_to_end(&mut received)).unwrap();
    assert!(!receiver.has_buffered_input());
    received
}

proptest! {
    #[test]
    fn bytes_round_trip_for_any_frame_and_read_boundaries(
        writes in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..200), 0..6),
        pipe_size in prop_oneof![1..8usize, 8..2000usize],
        capacity in prop::option::of(1..300usize),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let received = runtime.block_on(transfer_writes(&writes, pipe_size, capacity));
        prop_assert_eq!(received, writes.concat());
    }
}

#[tokio::test]
async fn large_writes_round_trip() {
    let large =
        [(0..3 * MAX_OUTGOING_FRAME_SIZE + 1).map(|index| (index % 251) as u8).collect::<Vec<_>>()];
    for capacity in [None, Some(DEFAULT_BUFFER_SIZE), Some(usize::MAX)] {
        assert!(transfer_writes(&large, 100_000, capacity).await == large[0]);
    }
}

#[tokio::test]
async fn malformed_frames_are_errors() {
    let cases: [(&[u8], _, _); 5] = [
        (b"\x80\x01\x00\x01", None, "negative length"),
        (b"\0\0", None, "closed inside"),
        (b"\x7f\xff\xff\xffab", None, "closed inside"),
        (b"\0\0\0\x09ab", Some(9), "closed inside"),
        (b"\0\0\0\x0bab", Some(9), "over the limit of 10 bytes"),
    ];
    for (bytes, capacity, expected) in cases {
        let (mut sender, receiver) = duplex(64);
        sender.write_all(bytes).await.unwrap();
        drop(sender);
        let mut receiver = build_stream(receiver, capacity);
        receiver.set_max_frame_size(10);
        let error = receiver.read_to_end(&mut Vec::new()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn second_frame_counts_as_buffered_input() {
    for capacity in [None, Some(9)] {
        let (mut sender, receiver) = duplex(64);
        sender.write_all(b"\0\0\0\x01a\0\0\0\0\0\0\0\x01b").await.unwrap();
        let mut receiver = build_stream(receiver, capacity);
        assert_eq!(
            (receiver.read_u8().await.unwrap(), receiver.has_buffered_input()),
            (b'a', true)
        );
        assert_eq!(
            (receiver.read_u8().await.unwrap(), receiver.has_buffered_input()),
            (b'b', false)
        );
    }
}
