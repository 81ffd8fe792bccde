# Makes a hosted sandbox's folders, and reports on one line what the host needs to know.
# The host sets $digest (the gateway's), $fresh_marker, $this_wake, and $last_wake and $workdir, which may be empty.
base=$HOME
[ -n "$base" ] && [ -w "$base" ] || base=/var/tmp/napbox-$(id -u)
own=$base/.napbox
mkdir -p "$own/home" && chmod 700 "$own" || exit

make_folder() {
    { mkdir -p "$1" && [ -w "$1" ]; } 2>/dev/null ||
        { [ ! -e "$1" ] && sudo -n install -d -o "$(id -u)" -g "$(id -g)" "$1" 2>/dev/null; }
}

# The marker lasts as long as the workdir that it names.
marker= marked=
[ -f "$own/marker" ] && read -r marker marked <"$own/marker"
[ -d "$marked" ] && [ "${workdir:=$marked}" = "$marked" ] || marker=$fresh_marker
if [ -z "$workdir" ]; then
    workdir=/workspace
    make_folder "$workdir" || workdir=$base/workspace
fi
make_folder "$workdir" || {
    echo "its user cannot write to $workdir; name another \`workdir\`"
    exit
}
if [ "$marker" = "$fresh_marker" ]; then
    printf '%s %s\n' "$marker" "$workdir" >"$own/marker" || exit
fi

# Files from an older snapshot lack the last wake's stamp. That is kept beside the new one, since this wake may fail.
earlier= later= age=current
[ -f "$own/wakes" ] && read -r later earlier <"$own/wakes"
case $last_wake in "" | "$earlier" | "$later") ;; *) age=older last_wake= ;; esac
echo "$this_wake $last_wake" >"$own/wakes"

temporary=/tmp/napbox-$(id -u)
chmod -R u+rwx "$temporary" 2>/dev/null
rm -rf "$temporary" "$own/log"
mkdir -p "$temporary" || exit

case $(sha256sum "$own/bin/$digest/napbox-gateway" 2>/dev/null) in
"$digest "*) gateway=present ;;
*) gateway=missing && rm -rf "$own/bin" && mkdir -p "$own/bin/$digest" || exit ;;
esac
printf '\nnapbox-facts\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$(uname -m)" "$gateway" "$marker" "$age" "$own" "$temporary" "$workdir"
