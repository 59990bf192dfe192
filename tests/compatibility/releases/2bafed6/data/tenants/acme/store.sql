BEGIN TRANSACTION;
CREATE TABLE history (
    session TEXT NOT NULL, kind TEXT NOT NULL, number INTEGER NOT NULL, position INTEGER NOT NULL, row TEXT NOT NULL,
    PRIMARY KEY (session, kind, number)
);
INSERT INTO "history" VALUES('SPY','answer',1798726571476114,1,'[2,"2023-11-16T00:00:00+00:00",[[null,"down",null,"unverified","data",10.178]]]');
INSERT INTO "history" VALUES('SPY','answer',1798726571577474,2,'[3,"2023-11-17T00:00:00+00:00",[[null,"down",null,"certified","data",11.683]]]');
INSERT INTO "history" VALUES('SPY','answer',1798726571709699,3,'[4,"2023-11-18T00:00:00+00:00",[[null,"down",null,"certified","data",11.772]]]');
INSERT INTO "history" VALUES('SPY','answer',1798726571800831,4,'[5,"2023-11-19T00:00:00+00:00",[[null,"down",null,"certified","data",12.454]]]');
INSERT INTO "history" VALUES('SPY','answer',1798726571917605,5,'[6,"2023-11-20T00:00:00+00:00",[[null,"down",null,"certified","data",11.834]]]');
INSERT INTO "history" VALUES('SPY','answer',1798726572024390,6,'[7,"2023-11-21T00:00:00+00:00",[[null,"down",null,"certified","data",12.524]]]');
INSERT INTO "history" VALUES('ACME','alert',1798726577478340,1,'{"kind":"alert","id":"msg_227b2944bc4df5e253f7b0450284a9fe","name":"high","session":"ACME","symbol":"ACME","time":"2023-11-15T00:00:00Z","as_of":"2023-11-15T00:00:00Z","version":2,"when":"close > 50","inputs":{"close":51.0},"basis":"computed","reason":null,"headline":null}');
CREATE TABLE marks (session TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (session, name));
INSERT INTO "marks" VALUES('SPY','answers','{"":[7,"down","certified",""]}');
INSERT INTO "marks" VALUES('ACME','alerts','{"6efb31923a794e8eb9d98fa50d8789de":[true,1700006400.0,0]}');
CREATE TABLE outbox (session TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (session, name));
INSERT INTO "outbox" VALUES('ACME','1798726577478340:webhook','{"kind":"alert","id":"msg_227b2944bc4df5e253f7b0450284a9fe","name":"high","session":"ACME","symbol":"ACME","time":"2023-11-15T00:00:00Z","as_of":"2023-11-15T00:00:00Z","version":2,"when":"close > 50","inputs":{"close":51.0},"basis":"computed","reason":null,"headline":null}');
CREATE TABLE receipts (session TEXT NOT NULL, key TEXT NOT NULL, reply TEXT NOT NULL, PRIMARY KEY (session, key));
CREATE TABLE sessions (id TEXT PRIMARY KEY, version INTEGER NOT NULL, live INTEGER NOT NULL, checkpoint TEXT NOT NULL);
INSERT INTO "sessions" VALUES('SPY',8,1,'{"format":2,"id":"SPY","version":8,"exists":true,"profile":{"window":4,"hop":2,"max_rollback":32,"lateness_s":0.0,"headlines":{"count":8,"tokens":48},"system":"You are a market analyst. Answer questions about the prices that the user gives you.","bar_format":"close","summary":true,"figures":["change"],"flat_band":0.0,"trend_question":"Which way did the price go?","lead_in":"Overall, the price went","gate":{"phrasings":[],"any_question":false,"audit_every":1},"speculation":{"cache":true,"promoted":4}},"bars":[{"time":"2023-11-14T00:00:00Z","close":-100.0},{"time":"2023-11-15T00:00:00Z","close":-99.0},{"time":"2023-11-16T00:00:00Z","close":-98.0},{"time":"2023-11-17T00:00:00Z","close":-97.0},{"time":"2023-11-18T00:00:00Z","close":-96.0},{"time":"2023-11-19T00:00:00Z","close":-95.0},{"time":"2023-11-20T00:00:00Z","close":-94.0},{"time":"2023-11-21T00:00:00Z","close":-93.0}],"records":8,"settled":0,"headlines":[],"headline_count":0,"standing":{},"offsets":{},"logs":{},"progress":{},"strays":0,"templates":{}}');
INSERT INTO "sessions" VALUES('ACME',2,1,'{"format":2,"id":"ACME","version":2,"exists":true,"profile":{"window":4,"hop":2,"max_rollback":32,"lateness_s":0.0,"headlines":{"count":8,"tokens":48},"system":"You are a market analyst. Answer questions about the prices that the user gives you.","bar_format":"close","summary":true,"figures":["change"],"flat_band":0.0,"trend_question":"Which way did the price go?","lead_in":"Overall, the price went","gate":{"phrasings":[],"any_question":false},"speculation":{"cache":true,"promoted":4}},"bars":[{"time":"2023-11-14T00:00:00Z","close":49.0},{"time":"2023-11-15T00:00:00Z","close":51.0}],"alert_bars":1,"records":2,"settled":0,"headlines":[],"headline_count":0,"standing":{},"offsets":{},"logs":{},"progress":{},"strays":0,"templates":{}}');
CREATE TABLE tables (name TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (name, key));
INSERT INTO "tables" VALUES('audits','4bb64c3089b6c7f9@2026-12-31T14:14:54.978526+00:00','{"format":1,"audits":5,"disagreements":0,"errors":5,"winnings":[0.08740807602077759,0.06538297878584877,0.016446961239394386,0.26638235899538965,1.6230773997146941,111.69577730209603]}');
INSERT INTO "tables" VALUES('shut-gates','4bb64c3089b6c7f9@2026-12-31T14:14:54.978526+00:00','the audit found the certified risk of 10% exceeded: of 5 answers, 5 were wrong and 0 disagreed with the fall-through');
INSERT INTO "tables" VALUES('alerts','high','{"format":2,"id":"6efb31923a794e8eb9d98fa50d8789de","alert":{"when":"close > 50","sessions":["ACME"],"cooldown_s":0.0,"webhook":"http://127.0.0.1:45351/tenant"},"secret":"whsec_bxhERnt8YzDAq17eK40cub7XnVRoRlMxybYf1DXm3BQ="}');
INSERT INTO "tables" VALUES('alert-changes','stamp','506dd671e51f43d28ac51c65542a808b');
INSERT INTO "tables" VALUES('notes:35','results','{"format":2,"note":{"text":"This one is the tenant''s own.","symbols":[],"id":"results"},"stored_at":1798726577863223}');
INSERT INTO "tables" VALUES('note-stamps','35','1 ddc09ad0f8ae41b2b8c5274147d853d6');
INSERT INTO "tables" VALUES('note-vectors:35','results','200edbe2e351e142AAAAAHEmUbIcqsm0ziLzLK8v9S+EMGYu7TWfpQYuVaUgMdy0g7RcMqkwbas4LluzrDTarjgqrDNwtFmyYyTFMw==');
INSERT INTO "tables" VALUES('alert-deliveries','http://127.0.0.1:33239','{"high":{"stream":{"delivered":1},"webhook":{"pending":1,"failures":6,"last_error":"cannot post to 127.0.0.1:45351: Connection refused","last_error_at":"2026-12-31T14:16:25.380204Z"}}}');
CREATE INDEX deleted_sessions ON sessions (live) WHERE NOT live;
CREATE INDEX history_by_age ON history (number);
COMMIT;
PRAGMA user_version = 2;
