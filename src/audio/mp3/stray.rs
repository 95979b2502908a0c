//! MP3 as it is found: with padding and tags between its frames, or starting in the middle of one.
//!
//! Only bytes that are known for what they are get passed over. Any others may be what is left of a frame.

use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::default::codecs::MpaDecoder;

use super::frames::Header;
use crate::audio::ahead::Ahead;
use crate::audio::bare::bare;
use crate::audio::sink::Sink;
use crate::audio::span::Span;
use crate::audio::tags::{tag_len, without_end_tags};
use crate::io::{Fault, Parsed, malformed};

const LONGEST_FRAME: usize = 1441;
/// More zeros than this are a download that never finished.
const MOST_ZEROS: usize = 16 << 10;
/// An encoder fills up its last frame, and some leave out the end of that filler.
const MOST_MISSING_FILLER: usize = 64;
/// Encoders differ by this much in what they count.
const MOST_UNCOUNTED: u64 = 2;

fn leading_zeros(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte == 0).count()
}

/// The bytes before the first frame: zeros, or in a span that is sure to start where its file does, part of a frame.
pub(in crate::audio) fn lead_in(span: Span) -> Parsed<Option<u64>> {
    let bytes = span.read_up_to(0, (MOST_ZEROS + 5 * LONGEST_FRAME) as u64)?;
    let zeros = leading_zeros(&bytes).min(MOST_ZEROS);
    let frame_at = |place: usize| Header::parse(bytes.get(place..)?);
    let starts_frames = |&first: &usize| {
        let frames = std::iter::successors(Some(first), |&place| Some(place + frame_at(place)?.frame_bytes));
        let kinds: Vec<_> = frames.take(4).filter_map(|place| Some(frame_at(place)?.kind)).collect();
        kinds.len() == 4 && kinds.iter().all(|kind| *kind == kinds[0])
    };
    Ok((zeros..=zeros + if span.is_exact { LONGEST_FRAME } else { 0 }).find(starts_frames).map(|place| place as u64))
}

/// Gives `take` each frame of audio, for as long as it asks for more.
fn each_frame(span: Span, take: &mut dyn FnMut(&Header, &[u8]) -> Parsed<bool>) -> Parsed<()> {
    let (mut ahead, mut follows_a_tag) = (Ahead::new(without_end_tags(span)?, 0, 64 << 10), false);
    let mut ends_in_zeros = false;
    while ahead.rest() > 0 {
        if let Some(header) = Header::parse(ahead.peek(4)?) {
            let frame = ahead.peek(header.frame_bytes)?;
            if frame.len() < header.frame_bytes {
                let is_nearly_whole = header.frame_bytes - frame.len() <= MOST_MISSING_FILLER;
                return match frame[4..].last_chunk::<8>() {
                    Some(last) if is_nearly_whole && [[0x55; 8], [0xaa; 8]].contains(last) => Ok(()),
                    _ => malformed("it is cut short in the middle of a frame"),
                };
            }
            if !header.is_tag(frame) && !take(&header, frame)? {
                return Ok(());
            }
            ends_in_zeros = frame.ends_with(&[0; 8]);
            ahead.skip(header.frame_bytes);
            follows_a_tag = false;
            continue;
        }
        let (place, zeros) = (ahead.offset(), leading_zeros(ahead.peek(MOST_ZEROS)?));
        ahead.skip(zeros);
        let tag = tag_len(&mut ahead)?;
        // Zeros that start within the last frame stand for what was never written.
        if tag.is_none() && !(zeros > 0 && (follows_a_tag || (ahead.rest() == 0 && !ends_in_zeros))) {
            return malformed(format!("it is damaged at byte {place}, which is part of no frame and of no tag"));
        }
        ahead.skip(tag.unwrap_or(0));
        follows_a_tag = tag.is_some();
    }
    Ok(())
}

/// Whether the stream holds clearly more than the `samples` that its header counts, with the encoder's delay.
pub(super) fn goes_on_after(span: Span, samples: u64) -> Parsed<bool> {
    let (mut found, mut goes_on) = (0, false);
    let walked = each_frame(span, &mut |header, _| {
        let frame = header.kind.frame_samples();
        found += frame;
        goes_on = found > samples.next_multiple_of(frame) + MOST_UNCOUNTED * frame;
        Ok(!goes_on)
    });
    // Whatever else follows a stream that states its length is no part of it.
    if let Err(Fault::Io(_)) = walked { walked.map(|()| false) } else { Ok(goes_on) }
}

/// For a stream that states no length.
pub(super) fn decode(span: Span, out: &mut Sink) -> Parsed<()> {
    let (parameters, mut current) = (AudioCodecParameters::new().for_codec(CODEC_ID_MP3).clone(), None);
    each_frame(span, &mut |header, frame| {
        let decoder = match &mut current {
            Some((kind, decoder)) if *kind == header.kind => decoder,
            _ => &mut current.insert((header.kind, MpaDecoder::try_new(&parameters, &Default::default())?)).1,
        };
        out.push_decoded(&decoder.decode_ref(&bare(frame))?, None).map(|()| true)
    })?;
    if current.is_none() { malformed("it has no whole frame") } else { out.admit(out.extent().rate, 0) }
}
