#!/bin/sh
# Boots systemd on a throwaway copy of this machine's root, with no service but the journal.
# It must be process 1 of new namespaces. Usage: boot.sh EMPTY_DIR HOST_NAME SHARED_DIR
set -eu
[ $$ = 1 ]
mount -t tmpfs none "$1"
cd "$1"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root
cd root
echo "$2" >/proc/sys/kernel/hostname
mkdir -p shared
mount --bind "$3" shared

# What belongs to the real machine is read-only, or absent.
mount -t proc none proc
mount -o bind,ro proc/sys proc/sys
mount -t sysfs -o ro none sys
mount -t cgroup2 none sys/fs/cgroup
mount -t tmpfs -o mode=755 none dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
ln -s /proc/self/fd dev/fd
mkdir dev/pts
mount -t devpts none dev/pts
ln -s pts/ptmx dev/ptmx

pivot_root . mnt
umount -l /mnt
mount --make-rshared / # as systemd does outside containers; LoadCredential needs it
cd /

rm -rf etc/systemd/system/* lib/systemd/system/*.wants lib/systemd/system-generators etc/fstab etc/berth var/lib/berth
printf '[Unit]\nWants=basic.target systemd-journald.service\n' >etc/systemd/system/test.target
echo "$2" >etc/hostname
exec setpriv --bounding-set -sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog \
	env -i container=test /lib/systemd/systemd --unit test.target
