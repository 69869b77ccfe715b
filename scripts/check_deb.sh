#!/bin/bash
# Install, use, upgrade, remove and purge the package in a fresh Debian root. Run it as root:
#
#     scripts/check_deb.sh BASE nbmilter_*.deb
#
# BASE is made with debootstrap if it is absent, and can be used again: the check works on a copy.
# The root has no running systemd, so the unit's command is started by hand, as the unit's user.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO" >&2' ERR

CONFIG=/etc/nbmilter/nbmilter.yaml
STATE=/var/lib/nbmilter
GTUBE='XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X'

install_package() {
    apt-get update -qq
    apt-get install -qq --no-install-recommends /nbmilter.deb > /dev/null
    test "$(stat -c '%U:%G %a' $CONFIG)" = 'root:nbmilter 640'
    test "$(stat -c '%U %a' $STATE)" = 'nbmilter 700'
    test -L /etc/systemd/system/multi-user.target.wants/nbmilter.service
    test -z "$(dpkg --verify nbmilter)"
    # With nothing but what the package depends on.
    nbmilter check-config
    nbmilter scan /mail/spam/1
    /usr/lib/nbmilter/bin/python -c 'import nbmilter; nbmilter.Filter.open().scan(b"")'
}

install_neighbours() {
    debconf-set-selections <<< 'postfix postfix/main_mailer_type select Internet Site
postfix postfix/mailname string example.org'
    apt-get install -qq --no-install-recommends postfix swaks man-db > /dev/null
    useradd --create-home alice
    postconf myhostname=mx.example.org 'mydestination=example.org' inet_protocols=ipv4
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

eventually() {
    for _ in {1..120}; do
        "$@" 2> /dev/null && return
        sleep 0.5
    done
    return 1
}

start_daemon() {
    local command
    read -ra command < <(sed -n 's/^ExecStart=//p' /lib/systemd/system/nbmilter.service)
    setpriv --reuid nbmilter --regid nbmilter --init-groups --no-new-privs "${command[@]}" &
    eventually bash -c ': < /dev/tcp/127.0.0.1/10027'
}

# Sends a message with this body, and expects that in its X-Spam-Status.
expect_status() {
    : > /var/mail/alice
    chown alice:mail /var/mail/alice
    swaks --silent 2 --server 127.0.0.1 --from ann@example.net --to alice@example.org --body "$1"
    eventually grep "^X-Spam-Status: $2" /var/mail/alice
}

filter_mail() {
    start_daemon
    postfix start
    nbmilter setup postfix --mode milter --yes
    expect_status "$GTUBE" 'Yes.*model=starter'
    nbmilter learn --spam /mail/spam --ham /mail/ham
}

upgrade() {
    dpkg-deb --raw-extract /nbmilter.deb /newer
    sed -i 's/^Version: .*/&+1/' /newer/DEBIAN/control
    echo '# A line of the newer release.' >> /newer$CONFIG
    dpkg-deb -Znone --build /newer /newer.deb
    sed -i 's/^  tag: 0.9$/  tag: 0.99/' $CONFIG
    before=$(cat $CONFIG; nbmilter scan /mail)
    dpkg --force-confold --install /newer.deb
    test "$(cat $CONFIG; nbmilter scan /mail)" = "$before"
    test "$(stat -c '%U:%G %a' $CONFIG)" = 'root:nbmilter 640'
    start_daemon
    postfix start
    expect_status 'cheap pills casino jackpot' 'Yes.*required=10.5.*model=[0-9]'
}

remove() {
    nbmilter setup postfix --undo --yes
    test -z "$(postconf -h smtpd_milters)"
    dpkg --remove nbmilter
    test ! -e /usr/lib/nbmilter -a ! -e /usr/bin/nbmilter
    test -f $CONFIG -a -f $STATE/journal.sqlite3
}

purge() {
    install -D /mail/spam/1 $STATE/quarantine/new/1
    dpkg --purge nbmilter
    test "$(find $STATE -type f)" = $STATE/quarantine/new/1
    rm -r $STATE/quarantine
    dpkg --install /nbmilter.deb
    nbmilter learn --spam /mail/spam/1
    dpkg --purge nbmilter
    diff /dev/null <(find /etc /usr /var/lib -name '*nbmilter*')
}

write_mail() {
    mkdir -p "$1"
    for number in {1..50}; do
        printf 'From: ann@example.net\nSubject: %s\n\n%s\n' "$number" "$2" > "$1/$number"
    done
}

# Runs a step in the root. Its processes end with it, and with --net it has a loopback of its own.
in_root() {
    echo "== $1"
    # shellcheck disable=SC2016
    unshare --fork --pid --kill-child --mount-proc="$root/proc" --uts "${@:2}" sh -ec '
        hostname mx.example.org
        [ -z "$2" ] || ip link set lo up
        exec env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive LANG=C.UTF-8 \
            chroot "$0" /check_deb.sh --step "$1"' "$root" "$@"
}

if [ "${1-}" = --step ]; then
    "$2"
    exit
fi

base=${1:?name a folder for the Debian root} package=${2:?name the package}
# shellcheck source=/dev/null
[ -d "$base" ] || debootstrap --variant=minbase "$(. /etc/os-release; echo "$VERSION_CODENAME")" "$base"
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
cp -a "$base/." "$root"
cp "$package" "$root/nbmilter.deb"
cp "$0" "$root/check_deb.sh"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
echo force-unsafe-io > "$root/etc/dpkg/dpkg.cfg.d/quick"
write_mail "$root/mail/spam" 'cheap pills casino jackpot'
write_mail "$root/mail/ham" 'the minutes of our meeting'

in_root install_package
in_root install_neighbours
for step in read_manuals filter_mail upgrade remove purge; do
    in_root $step --net
done
echo 'The package passed.'
