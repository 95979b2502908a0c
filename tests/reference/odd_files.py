"""usage: odd_files.py FOLDER

Writes the clips of tests/stored/codecs with ffmpeg. Most hold `sweep`, which src/audio/odd_tests.rs also computes.
"""

import subprocess
import sys
from pathlib import Path

SWEEP = "sin(2*PI*(200+900*t)*t)/2"
OPUS, AAC = "-c:a libopus -b:a 48k", "-c:a aac -b:a 48k"
# Without the speech layer, whose filters shift each tone's phase.
CELT = f"{OPUS} -application lowdelay"
# A name's seconds, rate, channels and ffmpeg's arguments. One that starts with `piped` is written through a pipe.
CLIPS = {
    "s16.aiff": (0.05, 16000, 2, ""),
    "s24.aiff": (0.05, 44100, 1, "-c:a pcm_s24be"),
    "little.aiff": (0.05, 16000, 1, "-c:a pcm_s16le"),
    "f32.aiff": (0.05, 16000, 1, "-c:a pcm_f32be"),
    "piped.aiff": (0.05, 16000, 1, "-f aiff"),
    "s16.au": (0.05, 16000, 2, ""),
    "piped.au": (0.05, 16000, 1, "-c:a pcm_f64be -f au"),
    "s16.w64": (0.05, 16000, 2, ""),
    "piped.w64": (0.05, 16000, 1, "-c:a pcm_s24le -f w64"),
    "ima.wav": (0.3, 16000, 2, "-c:a adpcm_ima_wav"),
    "ms.wav": (0.3, 16000, 1, "-c:a adpcm_ms"),
    "mp3.wav": (0.5, 16000, 1, "-c:a libmp3lame"),
    "layer2.mp2": (0.5, 16000, 1, "-b:a 48k"),
    "flac.oga": (0.3, 16000, 1, "-c:a flac"),
    "alac.m4a": (0.6, 16000, 1, "-c:a alac"),
    "aac.m4a": (1.2, 16000, 1, AAC),
    "stereo.m4a": (0.4, 44100, 2, "-c:a aac -b:a 128k -movflags +faststart"),
    "piped.m4a": (1.2, 16000, 1, f"{AAC} -movflags frag_keyframe+delay_moov -frag_duration 300000 -f mp4"),
    "opus.mp4": (1.2, 48000, 1, CELT),
    "video.mp4": (0.5, 16000, 1, f"-f lavfi -i color=s=16x16:r=4:d=0.5 -c:v mpeg4 {AAC}"),
    "short_video.mp4": (1.2, 16000, 1, f"-f lavfi -i color=s=16x16:r=10:d=0.1 -c:v mpeg4 {AAC}"),
    "piped_rf64.wav": (0.05, 16000, 1, "-rf64 always -f wav"),
    "pages.ogg": (1.2, 16000, 1, "-c:a libvorbis -page_duration 300000"),
    "opus.webm": (1.2, 48000, 1, CELT),
    "piped.webm": (1.2, 48000, 2, f"{CELT} -cluster_time_limit 300 -f webm"),
    "flac.mka": (0.3, 16000, 1, "-c:a flac"),
    "six.opus": (0.3, 48000, 6, "-c:a libopus -b:a 256k"),
    "mono.opus": (1.2, 48000, 1, OPUS),
    "narrow.opus": (1.2, 16000, 1, "-c:a libopus -b:a 24k"),
    "narrow.webm": (1.2, 16000, 1, CELT),
    "narrow.mp4": (1.2, 16000, 1, CELT),
    "mono.ogg": (1.2, 16000, 1, "-c:a libvorbis"),
    "counted.mp3": (0.5, 16000, 1, "-b:a 32k"),
    "bare.mp3": (0.5, 16000, 1, "-b:a 64k -write_xing 0 -id3v2_version 0"),
    "bare_stereo.mp3": (0.5, 16000, 2, "-b:a 64k -write_xing 0 -id3v2_version 0"),
    "counted.flac": (0.3, 16000, 1, "-frame_size 1024"),
    "piped.flac": (0.256, 16000, 1, "-frame_size 1024 -f flac"),
    "piped_8k.flac": (0.256, 8000, 1, "-frame_size 1024 -f flac"),
    "gsm.wav": (0.1, 8000, 1, "-c:a libgsm_ms"),
}


def write(folder):
    for name, (seconds, rate, channels, arguments) in CLIPS.items():
        layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
        source = f"aevalsrc={SWEEP}:s={rate}:d={seconds}:c={layout}"
        command = f"ffmpeg -v error -y -f lavfi -i {source} {arguments} -metadata_header_padding 0".split()
        if name.startswith("piped"):
            (folder / name).write_bytes(subprocess.check_output([*command, "-"]))
        else:
            subprocess.run([*command, folder / name], check=True)
    tones = "aevalsrc=sin(2*PI*1000*t)/4+sin(2*PI*13000*t)/4:s=48000:d=0.3"
    subprocess.run([*f"ffmpeg -v error -y -f lavfi -i {tones} {CELT}".split(), folder / "two_tones.opus"], check=True)
    listing = f"file 'file:{folder.resolve()}/aac.m4a'\n" * 3
    joining = "-f concat -safe 0 -protocol_whitelist file,pipe -i pipe: -c copy"
    command = ["ffmpeg", "-v", "error", "-y", *joining.split()]
    subprocess.run([*command, folder / "joined.m4a"], input=listing.encode(), check=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
