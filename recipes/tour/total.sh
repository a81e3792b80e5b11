#!/bin/sh
# usage: total.sh CART    prints what the cart costs, in cents
cart=$(($1))
exec sqlite3 shop.db "SELECT sum(cents) FROM bill WHERE cart = $cart"
