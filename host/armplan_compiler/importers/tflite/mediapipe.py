"""MediaPipe's custom operators."""
