"""Mail as bytes: decoding a copy for scoring, editing headers on the original, finding it."""
