"""Network sources: HTTP, HLS, RTSP, RTMP, UDP and TCP."""
