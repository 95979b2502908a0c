use std::path::Path;

use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, well_known::CODEC_ID_MP3};
use symphonia::default::codecs::MpaDecoder;

use super::frames::Header;
use super::layer3::Layer3;
use crate::audio::bare::bare;
use crate::simd::InstructionSet;

/// Bare streams from LAME, of tones, noise and clicks, at every rate, in mono, stereo and joint stereo.
fn stored() -> impl Iterator<Item = (String, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/mp3");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), std::fs::read(path).unwrap()))
}

/// Says whether every frame was decoded here. Those that were must have symphonia's samples.
fn agrees_with_symphonia(ours: &mut Layer3, mut stream: &[u8], name: &str) -> bool {
    let parameters = AudioCodecParameters::new().for_codec(CODEC_ID_MP3).clone();
    let mut theirs = MpaDecoder::try_new(&parameters, &Default::default()).unwrap();
    let (mut expected, mut loudest) = (Vec::<Vec<f32>>::new(), 1f32);
    ours.start();
    while let Some((frame, rest)) = Header::parse(stream).and_then(|header| stream.split_at_checked(header.frame_bytes))
    {
        let Some((_, (left, right))) = ours.decode(frame) else { return false };
        let name = format!("{name}, {} bytes from its end", stream.len());
        theirs.decode_ref(&bare(frame)).expect(&name).copy_to_vecs_planar(&mut expected);
        let (found, expected) = ([left, right.unwrap_or(&[])].concat(), expected.concat());
        loudest = expected.iter().fold(loudest, |loudest, sample| loudest.max(sample.abs()));
        let worst = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
        assert!(found.len() == expected.len() && worst < 1e-5 * loudest, "{name}: {worst} of {loudest}");
        stream = rest;
    }
    stream.is_empty()
}

#[test]
fn ordinary_frames_have_symphonias_samples() {
    let mut ours = Layer3::new();
    for instructions in InstructionSet::available() {
        ours.instructions = instructions;
        assert_eq!(stored().filter(|(name, stream)| agrees_with_symphonia(&mut ours, stream, name)).count(), 11);
    }
}

#[test]
fn a_damaged_frame_is_decoded_only_if_symphonia_decodes_it_alike() {
    let (mut ours, mut outcomes) = (Layer3::new(), [0; 2]);
    for (name, stream) in stored() {
        let frame_bytes = |start: usize| Header::parse(&stream[start..]).unwrap().frame_bytes;
        let second = frame_bytes(0);
        let third = second + frame_bytes(second);
        // Header and side information, where a bit changes most.
        for bit in (8 * second + 24..8 * second + 168).chain((8 * second + 168..8 * third).step_by(199)) {
            let mut damaged = stream[..third + frame_bytes(third)].to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            outcomes[usize::from(agrees_with_symphonia(&mut ours, &damaged, &format!("{name} with bit {bit}")))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}
