# nbmilter's configuration. Install as /etc/nbmilter/nbmilter.yaml.
#
# Every key is optional, and docs/configuration.md lists them all. A saved change is live within
# two seconds; listeners, workers and state_dir need a restart. `nbmilter check-config` validates
# this file, and `nbmilter doctor` compares it with Postfix's configuration.

# Lessons, the model and the quarantine. It holds private text from your mail.
state_dir: /var/lib/nbmilter

# The names that your own servers write after "by" in Received lines: Postfix's myhostname, and
# any relay of yours. Those lines are not learned. The default is this machine's name.
#own_hosts: [mx.example.org]

# The default is one per core.
#workers: 2

# Who may connect to the proxy, the milter, spamd and LMTP. The proxy relays for these networks.
allowed_clients: [127.0.0.0/8, "::1"]

# For Postfix's content_filter or smtpd_proxy_filter. A listener is HOST:PORT, unix:PATH, a list
# of those, or off.
proxy:
  listen: 127.0.0.1:10025
  relay: 127.0.0.1:10026    # Postfix's re-injection port, or maildir:PATH

# For Postfix's smtpd_milters.
milter:
  listen: off               # such as 127.0.0.1:10027

# For spamc, procmail, Exim and the Dovecot scripts. Port 783 needs systemd/spamd-port.conf.
# Plain spamc tries ::1 first, so listen on both, unless this machine has no IPv6.
spamd:
  listen: off               # such as [127.0.0.1:783, "[::1]:783"]
  allow_learn: false        # true lets `spamc -L` teach

# Between Postfix and Dovecot, where each mailbox gets its own verdict: see docs/postfix.md.
lmtp:
  listen: off               # such as 127.0.0.1:10028
  relay: unix:/run/dovecot/lmtp

# /metrics and /healthz.
metrics:
  listen: 127.0.0.1:9725

# The web console: see docs/console.md. `nbmilter setup console` turns it on.
#console:
#  listen: 127.0.0.1:9726
#  url: https://spam.example.org  # users then get notices of their held mail
#  imap: 127.0.0.1:143            # lets users sign in

# Spam probabilities. A message at or above one gets that treatment. On SpamAssassin's scale,
# 0.9 is 5 points, 0.99 is 10.5 and 0.999 is 15.7. `nbmilter tune` advises one from your mail.
thresholds:
  unsure: 0.5
  tag: 0.9
  quarantine: off
  # Only the milter and the before-queue proxy reject. After the queue that would cause a bounce,
  # so such mail is quarantined, or tagged if the quarantine is off.
  reject: off

# An address beats its domain, and a domain beats the thresholds above.
#recipients:
#  example.org:
#    thresholds: {quarantine: 0.99}
#  sales@example.org:
#    thresholds: {tag: 0.99, quarantine: off}
#    allow: {from: [partner.example]}

# Who is writing. Trust an id only if Postfix removes incoming Authentication-Results.
#authentication:
#  trusted: [mx.example.org]     # the id that OpenDKIM and OpenDMARC write
#  own_domains: [example.org]    # also turns on remembering whom your users write to
#  own_networks: [192.0.2.0/24]  # mail from here is outbound, like mail sent with SASL

# Only where a login is neither an address nor the part of one before the @.
#users:
#  default_domain: example.org
#  logins: {asmith: alice@example.org}

# See docs/rules.md. `nbmilter replay FILE` tries an edited copy of this file on the past week.
#rules:
#  - name: programs
#    attachment: ["*.exe", "*.iso"]
#    then: quarantine        # ham, spam, quarantine, reject, or points such as +3

# See docs/policy.md.
policy:
  dry_run: false            # true delivers what would be rejected or quarantined, and logs it
  skip_authenticated: true  # your users' outbound mail is not scored; the default is false
  leave_outbound: false     # true also leaves its headers as they are
  recipient_delimiter: "+"  # as in Postfix
  subject_tag: off          # such as "[SPAM]", in quotes; it breaks DKIM signatures
  reject_text: Message rejected as spam
  # Allowed mail is not scored. Anyone can forge `senders`; `from` counts only when authenticated.
  allow:
    clients: []
    from: []
    senders: []
    recipients: []
  # Blocked mail is certain spam, and gets the strongest treatment that the thresholds turn on.
  block:
    clients: []
    from: []
    senders: []
    recipients: []

quarantine:
  keep: 30d                 # six months is 6mo

# An account whose outbound mail looks stolen: see docs/senders.md.
outbound:
  protect: watch            # stop also defers its mail, until `nbmilter accounts resume`

# Self-teaching and traps store the text of mail that nobody chose to teach, in state_dir.
learning:
  auto: off                 # on learns from the filter's own sure verdicts
  traps: []                 # mail to these addresses or domains is learned as spam, not delivered

model:
  classifier: weighted
  min_messages: 50          # of each class, before your model replaces the starter

# One model across several servers: see docs/cluster.md.
#cluster:
#  url: redis://127.0.0.1:6379/0

log:
  format: text              # or json
