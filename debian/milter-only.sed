# Makes the package's config from the sample: ready for `setup postfix --mode milter`, and off the
# proxy's port, which a site that runs amavis already uses.
1s/ Install as .*//
s|\bdocs/|/usr/share/doc/nbmilter/docs/|
/^proxy:/,/listen:/ s/listen: .*/listen: off               # such as 127.0.0.1:10025/
/^milter:/,/listen:/ s/listen: .*/listen: 127.0.0.1:10027/
