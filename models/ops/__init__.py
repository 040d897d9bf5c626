"""Operations on histories of different lengths."""
