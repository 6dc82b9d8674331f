#!/usr/bin/env bash
# Runs nginx in front of the workload "web", and reloads it whenever the ready tasks change.
# It needs berth and nginx in the PATH, and a kubeconfig. Ctrl-C stops it.
set -euo pipefail
listen=${1:?usage: proxy.sh HOST:PORT}
PATH=$PATH:/usr/sbin

dir=$(mktemp -d)
chmod 711 "$dir" # under root, nginx's workers run as another user
trap 'kill $(jobs -p) ${watch:-} 2>/dev/null; wait; rm -rf "$dir"' EXIT

# configure ADDRESS... writes nginx.conf. The server that is down keeps it valid while no task is ready.
configure() {
	cat >"$dir/next.conf" <<CONF
daemon off;
pid nginx.pid;
events {}
http {
	access_log off;
	$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $kind;"; done)
	upstream web {
		server 127.0.0.1:1 down;
		$(for address in "$@"; do echo "server $address;"; done)
	}
	server {
		listen $listen;
		location / { proxy_pass http://web; }
	}
}
CONF
	mv "$dir/next.conf" "$dir/nginx.conf"
}

# Each line of `berth endpoints -w` is the whole set of ready addresses.
exec 3< <(exec berth endpoints web --port http -w)
watch=$!

read -ra addresses <&3
configure "${addresses[@]}"
nginx -p "$dir" -c nginx.conf -e stderr &
nginx=$!
# nginx writes this file once it is listening and can take a signal.
until [[ -s $dir/nginx.pid ]]; do
	kill -0 "$nginx"
	sleep 0.1
done

while read -ra addresses <&3; do
	configure "${addresses[@]}"
	kill -HUP "$nginx" # reloads, and finishes the requests that it has
done
exit 1 # berth has said why the watch ended
