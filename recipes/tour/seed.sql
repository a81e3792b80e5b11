CREATE TABLE products (name TEXT PRIMARY KEY, cents INTEGER NOT NULL);
INSERT INTO products VALUES ('coffee', 1200), ('mug', 9), ('teapot', 24), ('sample', 0);

CREATE TABLE items (id INTEGER PRIMARY KEY, cart INTEGER, product TEXT REFERENCES products, quantity INTEGER);
INSERT INTO items VALUES (1, 1, 'coffee', 1), (2, 2, 'coffee', 3), (3, 3, 'mug', 1), (4, 3, 'teapot', 1);

CREATE VIEW bill AS SELECT cart, cents, quantity FROM items JOIN products ON name = product;
