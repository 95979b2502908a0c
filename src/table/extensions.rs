//! Which files are audio, by their names.

/// Codecs that we do not read are here too: their clips are rows, which the decoder finds bad.
const AUDIO: &str = "wav wave rf64 flac mp3 ogg oga opus sph nist wv1 wv2 3gp aac ac3 aif aifc aiff amr ape au caf gsm \
                     m4a m4b mka mkv mov mp2 mp4 pcm raw shn snd spx w64 webm wma wv";

pub(super) fn is_audio(extension: &str) -> bool {
    AUDIO.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
}
