CREATE TABLE public.instances (
    id text NOT NULL,
    host text NOT NULL,
    pid bigint NOT NULL,
    seen_ms bigint NOT NULL,
    batch bigint NOT NULL
);
CREATE TABLE public.relay_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.requests (
    id text NOT NULL,
    started_ms bigint NOT NULL,
    client text,
    dialect text,
    transport text,
    path text,
    route text,
    model text,
    upstream text,
    outcome text,
    reason text,
    status integer,
    provider_status integer,
    http_status integer,
    error_code text,
    error_message text,
    duration_ms bigint,
    first_output_ms bigint,
    withheld_calls bigint,
    repaired_calls bigint,
    cost_usd double precision,
    input_tokens bigint,
    cached_tokens bigint,
    output_tokens bigint,
    reasoning_tokens bigint,
    estimated boolean,
    trace_id text,
    response_id text,
    troubled boolean NOT NULL,
    attempts text NOT NULL,
    instance text
);
CREATE TABLE public.totals (
    minute bigint NOT NULL,
    upstream text NOT NULL,
    model text NOT NULL,
    client text NOT NULL,
    requests bigint NOT NULL,
    truncated bigint NOT NULL,
    failed bigint NOT NULL,
    attempts bigint NOT NULL,
    cuts bigint NOT NULL,
    errors bigint NOT NULL,
    saved bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    priced bigint NOT NULL,
    unpriced bigint NOT NULL,
    cost_usd double precision NOT NULL,
    wasted_usd double precision NOT NULL
);
INSERT INTO public.instances VALUES ('30ad1ec89d210c2e', 'vm', 16485, 1799079264312, 1);
INSERT INTO public.relay_version VALUES ('0001');
INSERT INTO public.requests VALUES ('066440c846f85deb16b9abf0', 1799079261042, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'm', 'main', 'completed', 'stop', 200, NULL, 200, NULL, NULL, 8, 8, 0, 0, 0.042, 12, 0, 15, 0, false, NULL, NULL, false, '[{"upstream":"main","model":"m","kind":"first","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":0,"duration_ms":8,"first_output_ms":7,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":0.042,"provider_request_id":"req_whole"}]', NULL);
INSERT INTO public.requests VALUES ('066440c8472140b93bce6f2e', 1799079261053, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'm', 'backup', 'completed', 'stop', 200, NULL, 200, NULL, NULL, 5, 5, 0, 0, 0.06, 12, 0, 15, 0, false, NULL, NULL, true, '[{"upstream":"main","model":"m","kind":"first","outcome":"truncated","reason":"adapter_eof","status":502,"error":{"code":"adapter_eof","message":"The upstream ended the stream before the answer was finished."},"started_ms":0,"duration_ms":4,"first_output_ms":null,"usage":{"input_tokens":18,"cached_tokens":0,"output_tokens":0,"reasoning_tokens":0,"estimated":true},"cost_usd":0.018,"provider_request_id":"req_lost"},{"upstream":"backup","model":"m","kind":"failover","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":4,"duration_ms":1,"first_output_ms":0,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":0.042,"provider_request_id":"req_saved"}]', NULL);
INSERT INTO public.requests VALUES ('066440c847387a5f0eb78cc8', 1799079261059, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'm', 'main', 'truncated', 'adapter_eof', 502, NULL, 200, 'adapter_eof', 'The upstream ended the stream before the answer was finished.', 6, 1, 0, 0, 0.026, 18, 0, 4, 0, true, NULL, NULL, true, '[{"upstream":"main","model":"m","kind":"first","outcome":"truncated","reason":"adapter_eof","status":502,"error":{"code":"adapter_eof","message":"The upstream ended the stream before the answer was finished."},"started_ms":0,"duration_ms":5,"first_output_ms":0,"usage":{"input_tokens":18,"cached_tokens":0,"output_tokens":4,"reasoning_tokens":0,"estimated":true},"cost_usd":0.026,"provider_request_id":"req_cut"}]', NULL);
INSERT INTO public.requests VALUES ('066440c84752891c6ef90db4', 1799079261065, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'm', 'main', 'failed', 'upstream_error', 400, 400, 400, 'bad', 'It''s 100% wrong? é', 3, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, true, '[{"upstream":"main","model":"m","kind":"first","outcome":"failed","reason":"upstream_error","status":400,"error":{"code":"bad","message":"It''s 100% wrong? é"},"started_ms":0,"duration_ms":1,"first_output_ms":null,"usage":null,"cost_usd":null,"provider_request_id":"req_refused"}]', NULL);
INSERT INTO public.requests VALUES ('066440c84763808c23f13cc7', 1799079261070, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'no-price', 'main', 'completed', 'stop', 200, NULL, 200, NULL, NULL, 4, 3, 0, 0, NULL, 12, 0, 15, 0, false, NULL, NULL, false, '[{"upstream":"main","model":"no-price","kind":"first","outcome":"completed","reason":"stop","status":200,"error":null,"started_ms":0,"duration_ms":4,"first_output_ms":3,"usage":{"input_tokens":12,"cached_tokens":0,"output_tokens":15,"reasoning_tokens":0,"estimated":false},"cost_usd":null,"provider_request_id":"req_unpriced"}]', NULL);
INSERT INTO public.requests VALUES ('066440c84775464c0d5ad52f', 1799079261074, 'app', 'chat', 'json', '/v1/chat/completions', NULL, NULL, NULL, 'rejected', 'invalid_json', 400, NULL, 400, 'invalid_json', 'The request is not readable JSON: Expecting property name enclosed in double quotes: line 1 column 2 (char 1).', 3, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL);
INSERT INTO public.requests VALUES ('066440c84781becca475c598', 1799079261077, 'app', 'chat', 'sse', '/v1/chat/completions', '*', 'm', 'main', 'failed', 'relay_crashed', 503, NULL, NULL, 'relay_crashed', 'The relay stopped without warning while this request was open.', NULL, 1, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, true, '[{"upstream":"main","model":"m","kind":"first","outcome":null,"reason":null,"status":null,"error":null,"started_ms":0,"duration_ms":null,"first_output_ms":0,"usage":null,"cost_usd":null,"provider_request_id":"req_open"}]', '18567715c0411b35');
INSERT INTO public.totals VALUES (29984654, '', '', 'app', 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO public.totals VALUES (29984654, 'backup', 'm', 'app', 1, 0, 0, 1, 0, 0, 0, 12, 0, 15, 0, 1, 0, 0.042, 0);
INSERT INTO public.totals VALUES (29984654, 'main', 'm', 'app', 3, 1, 1, 4, 2, 1, 1, 48, 0, 19, 0, 3, 0, 0.086, 0.044);
INSERT INTO public.totals VALUES (29984654, 'main', 'no-price', 'app', 1, 0, 0, 1, 0, 0, 0, 12, 0, 15, 0, 0, 1, 0, 0);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.relay_version
    ADD CONSTRAINT relay_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (minute, upstream, model, client);
CREATE INDEX requests_by_response ON public.requests USING btree (response_id) WHERE (response_id IS NOT NULL);
CREATE INDEX requests_by_trace ON public.requests USING btree (trace_id) WHERE (trace_id IS NOT NULL);
CREATE INDEX requests_troubled ON public.requests USING btree (id) WHERE troubled;
CREATE INDEX requests_unfinished ON public.requests USING btree (id) WHERE (instance IS NOT NULL);
