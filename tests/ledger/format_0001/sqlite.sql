BEGIN TRANSACTION;
CREATE TABLE instances (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid BIGINT NOT NULL, 
	seen_ms BIGINT NOT NULL, 
	batch BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "instances" VALUES('b1b837e737103c42','vm',16354,1799079257761,1);
CREATE TABLE relay_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT relay_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "relay_version" VALUES('0001');
CREATE TABLE requests (
	id TEXT NOT NULL, 
	started_ms BIGINT NOT NULL, 
	client TEXT, 
	dialect TEXT, 
	transport TEXT, 
	path TEXT, 
	route TEXT, 
	model TEXT, 
	upstream TEXT, 
	outcome TEXT, 
	reason TEXT, 
	status INTEGER, 
	provider_status INTEGER, 
	http_status INTEGER, 
	error_code TEXT, 
	error_message TEXT, 
	duration_ms BIGINT, 
	first_output_ms BIGINT, 
	withheld_calls BIGINT, 
	repaired_calls BIGINT, 
	cost_usd DOUBLE, 
	input_tokens BIGINT, 
	cached_tokens BIGINT, 
	output_tokens BIGINT, 
	reasoning_tokens BIGINT, 
	estimated BOOLEAN, 
	trace_id TEXT, 
	response_id TEXT, 
	troubled BOOLEAN NOT NULL, 
	attempts TEXT NOT NULL, 
	instance TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('066440c7f4b1cddeeecc0af9',1799079255650,'app','chat','sse','/v1/chat/completions','*','m','main','completed','stop',200,NULL,200,NULL,NULL,3,3,0,0,0.042,12,0,15,0,0,NULL,NULL,0,'[{"upstream":"main","model":"m","kind":"first","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":0,"duration_ms":2,"first_output_ms":2,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":0.042,"provider_request_id":"req_whole"}]',NULL);
INSERT INTO "requests" VALUES('066440c7f4c112c5daab3b0b',1799079255654,'app','chat','sse','/v1/chat/completions','*','m','backup','completed','stop',200,NULL,200,NULL,NULL,1,1,0,0,0.06,12,0,15,0,0,NULL,NULL,1,'[{"upstream":"main","model":"m","kind":"first","outcome":"truncated","reason":"adapter_eof","status":502,"error":{"code":"adapter_eof","message":"The upstream ended the stream before the answer was finished."},"started_ms":0,"duration_ms":0,"first_output_ms":null,"usage":{"input_tokens":18,"cached_tokens":0,"output_tokens":0,"reasoning_tokens":0,"estimated":true},"cost_usd":0.018,"provider_request_id":"req_lost"},{"upstream":"backup","model":"m","kind":"failover","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":1,"duration_ms":0,"first_output_ms":0,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":0.042,"provider_request_id":"req_saved"}]',NULL);
INSERT INTO "requests" VALUES('066440c7f4c844907ec090b3',1799079255656,'app','chat','sse','/v1/chat/completions','*','m','main','truncated','adapter_eof',502,NULL,200,'adapter_eof','The upstream ended the stream before the answer was finished.',1,0,0,0,0.026,18,0,4,0,1,NULL,NULL,1,'[{"upstream":"main","model":"m","kind":"first","outcome":"truncated","reason":"adapter_eof","status":502,"error":{"code":"adapter_eof","message":"The upstream ended the stream before the answer was finished."},"started_ms":0,"duration_ms":0,"first_output_ms":0,"usage":{"input_tokens":18,"cached_tokens":0,"output_tokens":4,"reasoning_tokens":0,"estimated":true},"cost_usd":0.026,"provider_request_id":"req_cut"}]',NULL);
INSERT INTO "requests" VALUES('066440c7f4ccab9f9c2b2cc7',1799079255657,'app','chat','sse','/v1/chat/completions','*','m','main','failed','upstream_error',400,400,400,'bad','It''s 100% wrong? é',1,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,'[{"upstream":"main","model":"m","kind":"first","outcome":"failed","reason":"upstream_error","status":400,"error":{"code":"bad","message":"It''s 100% wrong? é"},"started_ms":0,"duration_ms":1,"first_output_ms":null,"usage":null,"cost_usd":null,"provider_request_id":"req_refused"}]',NULL);
INSERT INTO "requests" VALUES('066440c7f4d2e59d288a089c',1799079255659,'app','chat','sse','/v1/chat/completions','*','no-price','main','completed','stop',200,NULL,200,NULL,NULL,1,0,0,0,NULL,12,0,15,0,0,NULL,NULL,0,'[{"upstream":"main","model":"no-price","kind":"first","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":0,"duration_ms":0,"first_output_ms":0,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":null,"provider_request_id":"req_unpriced"}]',NULL);
INSERT INTO "requests" VALUES('066440c7f4d634052476e56a',1799079255660,'app','chat','json','/v1/chat/completions',NULL,NULL,NULL,'rejected','invalid_json',400,NULL,400,'invalid_json','The request is not readable JSON: Expecting property name enclosed in double quotes: line 1 column 2 (char 1).',0,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL);
INSERT INTO "requests" VALUES('066440c7f4d8981a46fa1ed4',1799079255660,'app','chat','sse','/v1/chat/completions','*','m','main','failed','relay_crashed',503,NULL,NULL,'relay_crashed','The relay stopped without warning while this request was open.',NULL,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,'[{"upstream":"main","model":"m","kind":"first","outcome":null,"reason":null,"status":null,"error":null,"started_ms":0,"duration_ms":null,"first_output_ms":0,"usage":null,"cost_usd":null,"provider_request_id":"req_open"}]','135954421e03ac80');
CREATE TABLE totals (
	minute BIGINT NOT NULL, 
	upstream TEXT NOT NULL, 
	model TEXT NOT NULL, 
	client TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	truncated BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	attempts BIGINT NOT NULL, 
	cuts BIGINT NOT NULL, 
	errors BIGINT NOT NULL, 
	saved BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cached_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	reasoning_tokens BIGINT NOT NULL, 
	priced BIGINT NOT NULL, 
	unpriced BIGINT NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	wasted_usd DOUBLE NOT NULL, 
	PRIMARY KEY (minute, upstream, model, client)
)
 WITHOUT ROWID

;
INSERT INTO "totals" VALUES(29984654,'','','app',1,0,0,0,0,0,0,0,0,0,0,0,0,0.0,0.0);
INSERT INTO "totals" VALUES(29984654,'backup','m','app',1,0,0,1,0,0,0,12,0,15,0,1,0,0.042,0.0);
INSERT INTO "totals" VALUES(29984654,'main','m','app',3,1,1,4,2,1,1,48,0,19,0,3,0,0.086,0.044);
INSERT INTO "totals" VALUES(29984654,'main','no-price','app',1,0,0,1,0,0,0,12,0,15,0,0,1,0.0,0.0);
CREATE INDEX requests_unfinished ON requests (id) WHERE instance IS NOT NULL;
CREATE INDEX requests_troubled ON requests (id) WHERE troubled;
CREATE INDEX requests_by_response ON requests (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX requests_by_trace ON requests (trace_id) WHERE trace_id IS NOT NULL;
COMMIT;
