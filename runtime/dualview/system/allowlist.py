"""Allowlists of the URL and pipeline tokens that may be displayed.

Every other token is treated as a secret, regardless of its key.
"""

import re


def build_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


USERNAMES = build_word_set("admin administrator guest operator root service user viewer")
WORDS = build_word_set(
    """
    action amp api app audio av avc avi axis back balcony barn bin bird birds bmp cam camera cameras
    cams capture cgi ch channel channels chn clip current data deck default door doorbell drive
    driveway dvr east encoder entrance ext false feed feeder file files flv frame front garage
    garden gate gif hall hd hevc high hls http id image images img index indoor ip ipc ipcam isapi
    jpeg jpg kitchen latest left line live low main master media medium mjpeg mjpg mkv mov mpeg mpg
    my nest north nvr off office on onvif out outdoor output parking patio photo photos picture play
    playlist png porch preview primary profile real realmonitor rear right roof room rtp rtsp s sd
    sdp secondary shed shot side smp snap snapshot south src static still stream streaming streams
    street sub tcp test track tracks true ts udp unicast v video videos view webcam webm webp west
    yard
    """
)
# Codec names and frame sizes, whose digits do not count towards MAX_DIGITS.
MEDIA_TERMS = re.compile(r"(?i)h\.?26[456]|m3u8|mp4|mpeg4|\b\d{3,4}x\d{3,4}\b|(?:720|1080|2160)p")
MAX_DIGITS = 3  # a longer number may be a PIN
MAX_WORDS = 5
MAX_LENGTH = 40

QUERY_KEYS = build_word_set(
    """
    action cam camera ch channel chn codec compression fps framerate height id listen localaddr mode
    profile proto quality res resolution size src stream streamprofile subtype transport type
    unicast videocodec width
    """
)
USER_KEYS = build_word_set("loginuse user username usr")
# Unknown keys are masked too. These are listed because they identify the client and not the
# camera, so their values must not affect a source's name.
CREDENTIAL_KEY = re.compile(
    r"(?i)(?:[a-z]{1,10}[_-]){0,2}(?:access|api|auth)?"
    r"(?:auth|credential|expires|jwt|key|loginpas|pass|passphrase|passwd|password|pw|pwd|secret"
    r"|sig|signature|token)"
)

PROPERTIES = build_word_set(
    """
    async bitrate caps chroma-site colorimetry device do-timestamp drop drop-on-latency emit-signals
    encoding-name flip-method format framerate height host address interlace-mode io-mode is-live
    latency leaky localaddress max-buffers max-size-buffers media method mode name num-buffers
    pattern payload pixel-aspect-ratio port protocols sensor-id sensor-mode sensor_id sleep-time
    sync timeout wbmode width clock-rate
    """
)


def is_allowlisted(text: str) -> bool:
    """Return whether `text` has only allowlisted words, media terms and a short number."""
    remainder = MEDIA_TERMS.sub("-", text).lower()
    if len(text) > MAX_LENGTH or not re.fullmatch(r"[a-z0-9._-]*", remainder):
        return False
    word_counts = [count_words(letters) for letters in re.findall("[a-z]+", remainder)]
    return sum(word_counts) <= MAX_WORDS and len(re.findall(r"\d", remainder)) <= MAX_DIGITS


def count_words(letters: str) -> int:
    """Return 1 for an allowlisted word, 2 for two concatenated ones, and else `MAX_WORDS + 1`."""
    if letters in WORDS:
        return 1
    split_indices = range(2, len(letters) - 1)
    is_compound = any(letters[:i] in WORDS and letters[i:] in WORDS for i in split_indices)
    return 2 if is_compound else MAX_WORDS + 1
