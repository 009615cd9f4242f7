#!/bin/sh
# A stand-in for a cargo whose build never ends.
case " $* " in *" -vV "* | *" --version "*) exit 0 ;; esac
sleep 3600
