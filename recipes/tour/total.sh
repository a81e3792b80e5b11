#!/bin/sh
# Prints what cart $1 costs, in cents.
total='sum(cents)'
exec sqlite3 shop.db "SELECT $total FROM bill WHERE cart = $(($1))"
