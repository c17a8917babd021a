//! How far each partition has been written, noted in the same transaction as the writes.
//!
//! Kafka's committed offset says where to read. The database's says what to skip: the tail that a crash replays, and
//! whatever a consumer that has lost its partition still holds.
//!
//! Skipping must not defeat an operator who resets the group, nor drop the messages of a topic that was made anew. So the
//! database's offset belongs to a *lineage*, a random name that travels in the metadata of each commit to Kafka. An offset
//! that somebody else has set comes without it, and begins a new lineage in which nothing is skipped.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use steadfast_store::internal::{Conn, Sql};
use steadfast_store::{Error, args, sql};

use crate::Message;

/// It locks each row, so two consumers that both think a partition is theirs take turns.
const ADVANCE: Sql = sql!(
    "INSERT INTO steadfast_offsets (lineage, sink, kafka_partition, next_offset)
     SELECT value ->> 0, $1, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT)
     FROM" ["json_each($2)", "json_array_elements($2::json)"] "WHERE true ORDER BY 1
     ON CONFLICT (lineage) DO UPDATE SET previous_offset = steadfast_offsets.next_offset,
         next_offset =" ["max", "greatest"] "(steadfast_offsets.next_offset, excluded.next_offset)
     RETURNING lineage, previous_offset"
);

/// The name of a lineage.
#[derive(Clone)]
pub(crate) struct Lineage(String);

impl Lineage {
    pub(crate) fn new() -> Self {
        Self(steadfast::Key::random().as_str().into())
    }

    /// The offset is in it too, since a tool that mirrors a group to another cluster changes one and copies the other.
    pub(crate) fn metadata(&self, offset: i64) -> String {
        format!("steadfast {offset} {}", self.0)
    }

    pub(crate) fn of(offset: i64, metadata: &str) -> Option<Self> {
        metadata.strip_prefix(&Self(String::new()).metadata(offset)).map(|name| Self(name.into()))
    }
}

/// One partition's part of a batch.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) partition: i32,
    pub(crate) lineage: Lineage,
    /// The last message's offset, plus one.
    pub(crate) next: i64,
    pub(crate) messages: Vec<Message>,
    pub(crate) revoked: Arc<AtomicBool>,
}

/// The same messages in order, as batches of an eighth of the size or less.
pub(crate) fn split(spans: &[Span]) -> Vec<Vec<Span>> {
    let size = spans.iter().map(|span| span.messages.len()).sum::<usize>().div_ceil(8).max(1);
    let piece = |span: &Span, (place, messages): (usize, &[Message])| {
        // After a rewind, what is still to come has lower offsets, and must not be taken for written.
        let to_come = span.messages.iter().skip((place + 1) * size).map(Message::offset);
        let (next, Span { partition, lineage, revoked, .. }) =
            (to_come.fold(messages.last()?.offset() + 1, i64::min), span);
        let (lineage, revoked) = (lineage.clone(), revoked.clone());
        Some(vec![Span { partition: *partition, lineage, next, messages: messages.into(), revoked }])
    };
    spans
        .iter()
        .flat_map(|span| span.messages.chunks(size).enumerate().filter_map(move |chunk| piece(span, chunk)))
        .collect()
}

/// Notes the spans as written. Gives the messages that were not written before, and the number that were.
pub(crate) async fn advance(conn: &mut Conn<'_>, sink: &str, spans: &[Span]) -> Result<(Vec<Message>, u64), Error> {
    let spans: Vec<_> = spans.iter().filter(|span| !span.revoked.load(Relaxed)).collect();
    let positions: Vec<_> = spans.iter().map(|span| (&span.lineage.0, span.partition, span.next)).collect();
    let mut written = HashMap::<String, i64>::new();
    for row in conn.run(ADVANCE, args![sink, json!(positions).to_string()]).await? {
        written.insert(row.get("lineage")?, row.get("previous_offset")?);
    }
    let (mut fresh, mut replayed) = (Vec::new(), 0);
    for span in spans {
        let written = written.get(&span.lineage.0).copied().unwrap_or(0);
        let skipped = span.messages.partition_point(|message| message.offset() < written);
        fresh.extend_from_slice(&span.messages[skipped..]);
        replayed += skipped as u64;
    }
    Ok((fresh, replayed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Record;

    #[test]
    fn no_piece_of_a_rewound_span_marks_a_later_piece_as_written() {
        let messages = [100, 101, 0, 1].map(|offset| Message(Arc::new(Record { offset, ..Record::default() }))).into();
        let span = Span { partition: 0, lineage: Lineage::new(), next: 2, messages, revoked: Arc::default() };
        assert_eq!(Vec::from_iter(split(&[span]).concat().iter().map(|piece| piece.next)), [0, 0, 1, 2]);
    }
}
