#!/bin/bash
# Install, use, upgrade, remove and purge the package in a Debian that boots under systemd-nspawn,
# with a private network. Run it as root, with debootstrap and systemd-container installed:
#
#     scripts/check_deb.sh BASE PACKAGE [EARLIER_PACKAGE]
#
# BASE is a root of the Debian release that the packages were built on. If it is absent, it is made
# for this machine's release. It can be used again, since the check writes to an overlay.
set -Eeuo pipefail
trap 'echo "FAILED at lines $LINENO ${BASH_LINENO[*]}" >&2' ERR

CONFIG=/etc/nbmilter/nbmilter.yaml
STATE=/var/lib/nbmilter
GTUBE='XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X'
NEIGHBOURS=(/etc/postfix /etc/dovecot /etc/systemd/system)

eventually() {
    for _ in {1..120}; do
        "$@" > /dev/null 2>&1 && return
        sleep 0.5
    done
    return 1
}

# Sends alice a message with this body, and leaves its new subject in $subject.
send() {
    subject=probe-$(date +%s%N)
    eventually swaks --server 127.0.0.1 --from ann@example.net --to alice@example.org \
        --header "Subject: $subject" --body "$1"
}

# The latest message arrives in this folder, and matches the rest, which is a query for doveadm.
arrives() {
    eventually bash -c "doveadm search -u alice mailbox $1 subject $subject | grep ."
    doveadm search -u alice mailbox "$1" subject "$subject" "${@:2}" | grep -c . > /dev/null
}

expect_filtered() {
    send "$GTUBE"
    arrives Junk header X-Spam-Flag YES
}

expect_unfiltered() {
    send "$GTUBE"
    arrives INBOX not header X-Spam-Status ''
}

hold_a_message() {
    sed -i 's/^  quarantine: off/  quarantine: 0.99/' $CONFIG
    systemctl restart nbmilter
    send "$GTUBE"
    eventually bash -c "ls $STATE/quarantine/new | grep ."
}

move() {
    python3 - "$1" "$2" "$subject" << 'END'
import imaplib, sys
with imaplib.IMAP4("127.0.0.1") as imap:
    imap.login("alice", "secret")
    imap.select(sys.argv[1])
    uid = imap.uid("SEARCH", "SUBJECT", sys.argv[3])[1][0]
    assert imap.uid("MOVE", uid, sys.argv[2])[0] == "OK"
END
}

lessons_of_alice() {
    nbmilter model history --user alice | wc -l
}

expect_a_move_to_teach() {
    local before
    before=$(lessons_of_alice)
    subject=missed-$(date +%s%N)
    printf 'From: bob@example.com\nSubject: %s\n\ncheap pills\n' "$subject" | doveadm save -u alice
    move INBOX Junk
    test "$(lessons_of_alice)" -gt "$before"
}

expect_the_server_as_it_was() {
    local folder
    for folder in "${NEIGHBOURS[@]}"; do
        diff -r --no-dereference "$@" "/before$folder" "$folder"
    done
    expect_unfiltered
    move INBOX Junk
    test -z "$(journalctl -q -u dovecot -p err)"
    eventually bash -c '[ -z "$(postqueue -j)" ]'
}

# The steps, in their order.

stand_alone() {
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
    echo force-unsafe-io > /etc/dpkg/dpkg.cfg.d/quick
    apt-get update -qq
    apt-get install -qq --no-install-recommends /new.deb
    test "$(stat -c '%U:%G %a' $CONFIG)" = 'root:nbmilter 640'
    test "$(stat -c '%U %a' $STATE)" = 'nbmilter 700'
    test -z "$(dpkg --verify nbmilter)"
    printf 'From: ann@example.net\nSubject: pills\n\ncheap pills\n' | nbmilter learn --spam -
    /usr/lib/nbmilter/bin/python -c 'import nbmilter; nbmilter.Filter.open().scan(b"")'
    dpkg --purge nbmilter
    diff /dev/null <(find /etc /usr /var/lib -name '*nbmilter*')
}

install_neighbours() {
    debconf-set-selections <<< 'postfix postfix/main_mailer_type select Internet Site
postfix postfix/mailname string example.org'
    apt-get install -qq --no-install-recommends dbus systemd-sysv postfix spamc swaks man-db curl \
        dovecot-imapd dovecot-lmtpd dovecot-sieve
    rm /usr/sbin/policy-rc.d
    useradd --create-home alice
    chpasswd <<< alice:secret
    postconf myhostname=mx.example.org mydestination=example.org inet_protocols=ipv4 \
        mailbox_transport=lmtp:unix:private/dovecot-lmtp smtpd_peername_lookup=no
    postfix check  # It makes the folder for Dovecot's socket.
    case $(dovecot --version) in
        2.3*) printf 'mail_location = maildir:~/Maildir\nauth_username_format = %%Ln\n' ;;
        *) printf 'mail_driver = maildir\nmail_path = ~/Maildir\nmail_inbox_path =\n' ;;
    esac > /etc/dovecot/conf.d/90-site.conf
    cat >> /etc/dovecot/conf.d/90-site.conf << 'END'
namespace inbox {
  mailbox Junk {
    auto = create
  }
}
service lmtp {
  unix_listener /var/spool/postfix/private/dovecot-lmtp {
    mode = 0600
    user = postfix
  }
}
END
}

without_nbmilter() {
    systemctl is-system-running --wait || systemctl --failed
    expect_unfiltered
    move INBOX Junk
    mkdir /before
    cp -a --parents "${NEIGHBOURS[@]}" /before
}

follow_the_readme() {
    apt-get install -qq --no-install-recommends /new.deb
    nbmilter setup postfix --mode milter --yes
    nbmilter learn --doveadm
    nbmilter setup timers --yes
    nbmilter setup dovecot --yes
    expect_filtered
    expect_a_move_to_teach
    test -S /run/nbmilter/spamd -a -S /run/dovecot/nbmilter-teach
    runuser -u alice -- test ! -w /run/nbmilter/spamd -a ! -w /run/dovecot/nbmilter-teach
}

# From her notice, alice asks for a held message, and the admin releases it.
use_the_console() {
    local url=http://127.0.0.1:9726 form held link token
    printf 'authentication:\n  own_domains: [example.org]\n' >> $CONFIG
    nbmilter setup console --url $url --imap 127.0.0.1:143 --password-stdin --yes <<< 'correct horse'
    hold_a_message
    held=$(ls $STATE/quarantine/new)
    for form in 'name=alice&password=secret' 'name=admin&password=correct+horse'; do
        token=$(curl -fsSL --cookie-jar /tmp/jar --data "$form" $url/sign-in \
            | sed -n 's/.*name="form_token" value="\(.*\)".*/\1/p' | tail -n 1)
        test -n "$token"
    done
    curl -fsS $url/static/console.css > /dev/null
    nbmilter quarantine notify --all
    subject=held
    arrives INBOX
    link=$(doveadm fetch -u alice text.utf8 subject held | grep -om1 "$url/notice/[-_[:alnum:]]*")
    curl -fsSL --data "id=$held" "$link" | grep -c 'admin has been asked' > /dev/null
    curl -fsS --cookie /tmp/jar --data "id=$held&action=release&form_token=$token" $url/quarantine
    subject=probe
    arrives INBOX header X-Spam-Status rule=released
    sed -i 's/^  quarantine: 0.99/  quarantine: off/' $CONFIG
    systemctl restart nbmilter
    test -z "$(find $STATE ! -user nbmilter)"
}

read_manuals() {
    grep -q 'nbmilter quarantine release' <(man nbmilter)
    grep -q 'thresholds.tag' <(man nbmilter.yaml)
    # shellcheck source=/dev/null
    source /usr/share/bash-completion/completions/nbmilter
    COMP_WORDS=(nbmilter model ro) COMP_CWORD=2
    _nbmilter_completion nbmilter
    test "${COMPREPLY[*]}" = rollback
}

run_timers() {
    test "$(systemctl list-timers --no-legend 'nbmilter-*' | wc -l)" = 2
    systemctl start nbmilter-learn nbmilter-backup
    test "$(stat -c '%U %a' /var/backups/nbmilter{,/*.jsonl} | uniq | xargs)" = 'root 700 root 600'
    nbmilter model import /var/backups/nbmilter/nbmilter-00001-*
    test -z "$(find $STATE ! -user nbmilter)"
}

find_warnings() {
    cp -p $CONFIG /tmp/config
    echo 'nonsense: 1' >> $CONFIG
    eventually bash -c 'journalctl -u nbmilter -p warning | grep nonsense'
    cat /tmp/config > $CONFIG
    journalctl -u nbmilter | grep -c 'verdict=' > /dev/null
    test -z "$(journalctl -u nbmilter -p warning | sed -n '/verdict=/p')"
}

# Each release of Postfix warns of other settings.
try_every_mode() {
    local mode
    for mode in after-queue before-queue lmtp milter; do
        nbmilter setup postfix --undo --yes
        nbmilter setup postfix --mode $mode --yes
        diff <(postconf -c /before/etc/postfix -n 2>&1 > /dev/null | sed s,/before,,) \
            <(postconf -n 2>&1 > /dev/null)
        test "$(postconf -h milter_default_action)" = "$(postconf -dh milter_default_action)"
        expect_filtered
    done
}

use_a_socket() {
    nbmilter setup postfix --undo --yes
    local socket=unix:/var/spool/postfix/nbmilter/milter.sock
    sed -i "s|^  listen: 127.0.0.1:10027.*|  listen: $socket\n  socket_group: postfix|" $CONFIG
    nbmilter setup postfix --yes
    expect_filtered
}

upgrade() {
    local before
    before=$(cat $CONFIG; postconf -n; doveconf -n)
    dpkg --install /new.deb
    test "$(cat $CONFIG; postconf -n; doveconf -n)" = "$before"
    systemctl is-active nbmilter-backup.timer
    expect_filtered
}

remove_and_purge() {
    hold_a_message
    apt-get remove -qq nbmilter
    test ! -e /usr/lib/nbmilter -a -f $CONFIG -a -f $STATE/journal.sqlite3
    expect_the_server_as_it_was --exclude=nbmilter.service
    apt-get purge -qq nbmilter
    test "$(find $STATE -type f)" = "$(echo $STATE/quarantine/new/*)"
    rm -r $STATE /var/backups/nbmilter
    diff /dev/null <(find /etc /usr /var/lib -name '*nbmilter*')
    expect_the_server_as_it_was
}

upgrade_from_the_earlier() {
    dpkg --install /earlier.deb
    nbmilter setup postfix --mode after-queue --yes
    nbmilter setup dovecot --yes
    expect_a_move_to_teach
    hold_a_message
    dpkg --force-confold --install /new.deb
    test "$(lessons_of_alice)" -gt 1
    nbmilter quarantine release "$(ls $STATE/quarantine/new)"
    arrives INBOX
    sed -i 's/^  quarantine: 0.99/  quarantine: off/' $CONFIG
    systemctl restart nbmilter
    expect_filtered
    expect_a_move_to_teach
    nbmilter setup postfix --yes
    nbmilter setup dovecot --yes
    expect_filtered
    expect_a_move_to_teach
}

# As in a release upgrade, with mail that waits for the daemon, and an edit of the admin's.
purge_without_python() {
    local python
    python=$(basename "$(readlink -f /usr/bin/python3)")
    systemctl stop nbmilter
    send 'It waits.'
    eventually bash -c 'postqueue -j | grep deferred'
    echo '# Mine.' | tee -a {,/before}/etc/dovecot/dovecot.conf
    postconf biff=yes && postconf -c /before/etc/postfix biff=yes
    mv "/usr/bin/$python" "/usr/bin/$python.gone" && mv "/usr/lib/$python" "/usr/lib/$python.gone"
    dpkg --purge nbmilter
    mv "/usr/bin/$python.gone" "/usr/bin/$python" && mv "/usr/lib/$python.gone" "/usr/lib/$python"
    arrives INBOX
    expect_the_server_as_it_was
}

move_the_state() {
    dpkg --install /new.deb
    sed -i 's|^state_dir: .*|state_dir: /home/spam filter|' $CONFIG
    nbmilter setup service --yes
    test -n "$(find '/home/spam filter' -type f -user nbmilter)"
    dpkg --purge nbmilter
    expect_the_server_as_it_was
}

purge_what_was_wired_by_hand() {
    local conf=/usr/share/doc/nbmilter/conf
    dpkg --install /new.deb
    nbmilter setup postfix --mode lmtp --yes
    nbmilter setup dovecot --yes
    rm -r /etc/nbmilter/setup-undo
    cat $conf/postfix/milter.master.cf >> /etc/postfix/master.cf
    postconf smtpd_milters=inet:127.0.0.1:10027
    postfix reload
    expect_filtered
    dpkg --purge nbmilter
    diff <(postconf -n; postconf -M) <(postconf -c /before/etc/postfix -n | grep -v ^config_dir
        postconf -c /before/etc/postfix -M)
    expect_the_server_as_it_was --exclude='*.cf' --exclude='*nbmilter*'
}

if [ "${1-}" = --step ]; then
    export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive LANG=C.UTF-8
    "$2"
    exit
fi

base=${1:?name a folder for the Debian root} package=${2:?name the package}
# shellcheck source=/dev/null
[ -d "$base" ] || debootstrap --variant=minbase "$(. /etc/os-release; echo "$VERSION_CODENAME")" "$base"
work=$(mktemp -d) container='' init=''
root=$work/root

finish() {
    if [ "$1" != 0 ] && [ -n "$init" ]; then
        nsenter --all --target "$init" journalctl --no-pager --lines 20 || true
    fi
    [ -z "$container" ] || { kill "$container"; wait "$container"; } || true
    umount "$root"
    rm -rf --one-file-system "$work"
}

# Shows a step's output only if it fails.
step() {
    echo "== $1"
    "${@:2}" /check_deb.sh --step "$1" < /dev/null > "$work/log" 2>&1 \
        || { tail -n 30 "$work/log"; exit 1; }
}

mkdir "$work"/{root,upper,work}
mount -t overlay overlay -o "lowerdir=$base,upperdir=$work/upper,workdir=$work/work" "$root"
trap 'finish $?' EXIT
cp "$package" "$root/new.deb"
cp "${3:-$package}" "$root/earlier.deb"
cp "$0" "$root/check_deb.sh"
echo mx.example.org > "$root/etc/hostname"
nspawn=(systemd-nspawn --quiet --directory "$root" --machine "nbmilter-$$" --register=no)
[ -d /run/systemd/system ] || nspawn+=(--keep-unit)
step stand_alone "${nspawn[@]}" --pipe
step install_neighbours "${nspawn[@]}" --pipe

"${nspawn[@]}" --boot --private-network --console=passive > "$work/console" 2>&1 &
container=$!
eventually pgrep --parent $container --exact systemd
init=$(pgrep --parent $container --exact systemd)
inside=(env -i "$(command -v nsenter)" --all --target "$init")
eventually "${inside[@]}" /usr/bin/systemctl list-units
for name in without_nbmilter follow_the_readme use_the_console read_manuals run_timers find_warnings \
    try_every_mode use_a_socket upgrade remove_and_purge upgrade_from_the_earlier \
    purge_without_python move_the_state purge_what_was_wired_by_hand; do
    step $name "${inside[@]}"
done
echo 'The package passed.'
