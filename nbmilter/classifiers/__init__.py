"""One file per classifier, behind `protocol`; `registry` picks one. No I/O."""
