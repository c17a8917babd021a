--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: steadfast_outbox_prepare(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.steadfast_outbox_prepare() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.created_at := date_part('epoch', clock_timestamp()) * 1000;
    NEW.due_at := least(greatest(date_part('epoch', NEW.run_at) * 1000, NEW.created_at), 253402300799000);
    NEW.since_at := NEW.due_at;
    NEW.delivery_key := coalesce(NEW.idempotency_key, gen_random_uuid()::text);
    NEW.lane := left(coalesce(NEW.destination, lower(substring(NEW.url FROM '^[^/]*//[^/?]*')), ''), 300);
    NEW.state := CASE WHEN NEW.ordering_key IS NOT NULL THEN 'new'
                      WHEN NEW.due_at > NEW.created_at THEN 'scheduled' ELSE 'ready' END;
    -- It would not fit in an index, and would fail the worker's whole transaction.
    IF octet_length(NEW.queue) + octet_length(NEW.ordering_key) > 2000 THEN
        NEW.state := 'dead';
        NEW.reason := 'its ordering_key was about 2,000 bytes or more, and has been removed';
        NEW.ordering_key := NULL;
    END IF;
    RETURN NEW;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: steadfast_attempts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_attempts (
    job bigint NOT NULL,
    fence bigint NOT NULL,
    ended_at bigint NOT NULL,
    status bigint,
    answer text NOT NULL
);


--
-- Name: steadfast_collisions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_collisions (
    id bigint NOT NULL,
    sink text NOT NULL,
    table_name text NOT NULL,
    row_key text NOT NULL,
    displaced text NOT NULL,
    topic text NOT NULL,
    kafka_partition bigint NOT NULL,
    kafka_offset bigint NOT NULL,
    created_at bigint NOT NULL,
    digest text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: steadfast_collisions_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.steadfast_collisions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.steadfast_collisions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: steadfast_dead_messages; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_dead_messages (
    id bigint NOT NULL,
    sink text NOT NULL,
    topic text NOT NULL,
    kafka_partition bigint NOT NULL,
    kafka_offset bigint NOT NULL,
    kafka_timestamp bigint,
    key bytea,
    value bytea,
    headers text NOT NULL,
    reason text NOT NULL,
    created_at bigint NOT NULL,
    digest text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: steadfast_dead_messages_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.steadfast_dead_messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.steadfast_dead_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: steadfast_destinations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_destinations (
    name text NOT NULL,
    url text NOT NULL,
    secrets text,
    headers text,
    paused boolean DEFAULT false NOT NULL
);


--
-- Name: steadfast_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_keys (
    key text NOT NULL COLLATE pg_catalog."C",
    scope text NOT NULL COLLATE pg_catalog."C",
    namespace text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    request text,
    fingerprint bytea NOT NULL,
    owner bigint NOT NULL,
    created_at bigint NOT NULL,
    held_until bigint,
    expires_at bigint,
    status bigint,
    headers bytea,
    body bytea,
    trailers bytea
);


--
-- Name: steadfast_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_migrations (
    version bigint NOT NULL
);


--
-- Name: steadfast_offsets; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_offsets (
    lineage text NOT NULL COLLATE pg_catalog."C",
    sink text NOT NULL,
    kafka_partition bigint NOT NULL,
    next_offset bigint NOT NULL,
    previous_offset bigint DEFAULT 0 NOT NULL
);


--
-- Name: steadfast_outbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_outbox (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    payload text,
    payload_bytes bytea,
    content_type text DEFAULT 'application/json'::text,
    url text,
    destination text,
    headers text,
    idempotency_key text COLLATE pg_catalog."C",
    ordering_key text COLLATE pg_catalog."C",
    run_at timestamp with time zone,
    traceparent text,
    state text DEFAULT 'ready'::text NOT NULL COLLATE pg_catalog."C",
    lane text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    due_at bigint NOT NULL,
    created_at bigint NOT NULL,
    since_at bigint NOT NULL,
    delivery_key text NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    last_delay bigint DEFAULT 0 NOT NULL,
    status bigint,
    reason text,
    trusted bigint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_analyze_scale_factor='0.02');


--
-- Name: steadfast_outbox_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.steadfast_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.steadfast_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: steadfast_queues; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.steadfast_queues (
    name text NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    rate_spent_to bigint DEFAULT 0 NOT NULL
);


--
-- Name: vitals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.vitals (
    patient_id text NOT NULL,
    event_time timestamp with time zone NOT NULL,
    heart_rate integer,
    CONSTRAINT vitals_heart_rate_check CHECK ((heart_rate >= 0))
);


--
-- Data for Name: steadfast_attempts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_attempts VALUES (3, 1, 1798261920926, 503, '');
INSERT INTO public.steadfast_attempts VALUES (4, 1, 1798261920940, 410, 'gone');


--
-- Data for Name: steadfast_collisions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_collisions OVERRIDING SYSTEM VALUE VALUES (1, 'vitals', 'vitals', '{"event_time": "2026-03-01T09:00:00+00:00", "patient_id": "a"}', '{"event_time": "2026-03-01T09:00:00+00:00", "heart_rate": 1, "patient_id": "a"}', 'vitals-664208441e2e5895', 0, 1, 1798261923892, '5089135656e2d257dc4da3aa84ad6cdbef22080cdc526910f2e54d4a437b6e71');


--
-- Data for Name: steadfast_dead_messages; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_dead_messages OVERRIDING SYSTEM VALUE VALUES (1, 'vitals', 'vitals-664208441e2e5895', 0, 2, 1798261920510, '\x6b', '\x7b226576656e745f74696d65223a22323032362d30332d30315430393a30303a30305a222c2268656172745f72617465223a2d312c2270617469656e745f6964223a2262227d', '[]', 'error returned from database: new row for relation "vitals" violates check constraint "vitals_heart_rate_check" at line 2074', 1798261923895, 'cc9a25391dc3263cf6bd784a02f3a947f318823638fbd2412e2c223eddff9c76');


--
-- Data for Name: steadfast_destinations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_destinations VALUES ('acme', 'https://acme.example/', 'whsec_AAAA', NULL, true);


--
-- Data for Name: steadfast_keys; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_keys VALUES ('done', '7', 'front', 'POST /done', '\x12173cdc5565894a9237b748c3b0e98f370f4497cf90564b1c2105f6579d2aa4', -1752712344347328469, 1798261920707, NULL, 2113621920718, 201, '\x782d6f726465723a34320a636f6e74656e742d6c656e6774683a390a646174653a5361742c2032362044656320323032362030353a31323a303020474d540a', '\x00fffe206279746573', NULL);
INSERT INTO public.steadfast_keys VALUES ('failed', '7', 'front', 'POST /failed', '\xdafe45febe17f989cf18e11fb8c8efdf59694904673a12c1f5e72aae07a199c8', 3356128245019878689, 1798261920722, NULL, 2113621920725, 500, '\x636f6e74656e742d6c656e6774683a300a646174653a5361742c2032362044656320323032362030353a31323a303020474d540a', '\x', NULL);
INSERT INTO public.steadfast_keys VALUES ('large', '7', 'front', 'POST /large', '\xc84474406b526b30d8f92744400210ee0f85290faf9a88c08127c7ba04aa77f8', -8694389192560167040, 1798261920728, NULL, 2113621920732, 200, NULL, NULL, NULL);
INSERT INTO public.steadfast_keys VALUES ('unknown', '7', 'front', 'POST /unknown', '\xea9174b0e4509d399f4cdaef7f9a2db4d61f27f249168073559e77e1a8b32cb0', -3489998624750031599, 1798261920743, 0, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.steadfast_keys VALUES ('running', '7', 'front', 'POST /running', '\x0da7a14ee5beed5a4b86c3a5753d370c08eab5881ab4f32b42ba4b5a7a029102', -4841917416151066920, 1798261920751, 2113621925751, NULL, NULL, NULL, NULL, NULL);


--
-- Data for Name: steadfast_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_migrations VALUES (1);
INSERT INTO public.steadfast_migrations VALUES (2);
INSERT INTO public.steadfast_migrations VALUES (3);


--
-- Data for Name: steadfast_offsets; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_offsets VALUES ('e6f69e2e-fc5f-4178-ab51-da5c8c4673a0', 'vitals', 0, 3, 0);


--
-- Data for Name: steadfast_outbox; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (1, 'hooks', NULL, '\x646f6e65', 'application/json', NULL, NULL, NULL, 'job-done', NULL, NULL, NULL, 'done', '', 1798261920915, 1798261920894, 1798261920894, 'job-done', 1, 2, 329, 200, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (6, 'hooks', NULL, '\x6c61746572', 'application/json', NULL, NULL, NULL, 'job-later', NULL, '2036-12-23 05:12:00.919582+00', NULL, 'scheduled', '', 2113621920920, 1798261920920, 2113621920920, 'job-later', 0, 0, 0, NULL, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (7, 'hooks', NULL, '\x666f722061636d65', 'application/json', NULL, 'acme', NULL, 'job-for acme', NULL, NULL, NULL, 'ready', 'acme', 1798261920924, 1798261920924, 1798261920924, 'job-for acme', 0, 0, 0, NULL, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (3, 'hooks', NULL, '\x72657472696564', 'application/json', NULL, NULL, NULL, 'job-retried', NULL, NULL, NULL, 'scheduled', '', 1829884321560, 1798261920909, 1798261920909, 'job-retried', 1, 2, 635, 503, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (5, 'hooks', NULL, '\x68656c64206261636b', 'application/json', NULL, NULL, NULL, 'job-held back', 'line', NULL, NULL, 'blocked', '', 1798261920917, 1798261920917, 1798261920917, 'job-held back', 0, 0, 0, NULL, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (4, 'hooks', NULL, '\x64656164', 'application/json', NULL, NULL, NULL, 'job-dead', 'line', NULL, NULL, 'dead', '', 1798261920939, 1798261920914, 1798261920928, 'job-dead', 1, 2, 93, 410, 'it was refused for good', 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (2, 'hooks', NULL, '\x72756e6e696e67', 'application/json', NULL, NULL, NULL, 'job-running', NULL, NULL, NULL, 'running', '', 1798261925070, 1798261920902, 1798261920902, 'job-running', 1, 1, 0, NULL, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (8, 'hooks', NULL, '\x00fffe206279746573', 'application/json', NULL, NULL, NULL, 'job-\x00\xff\xfe bytes', NULL, NULL, NULL, 'ready', '', 1798261924286, 1798261924286, 1798261924286, 'job-\x00\xff\xfe bytes', 0, 0, 0, NULL, NULL, 0);
INSERT INTO public.steadfast_outbox OVERRIDING SYSTEM VALUE VALUES (9, 'hooks', 'new', NULL, 'application/json', NULL, NULL, NULL, NULL, 'other', NULL, NULL, 'new', '', 1798261924301, 1798261924301, 1798261924301, '76209771-8bf2-4bcf-85a6-274c48cb42fe', 0, 0, 0, NULL, NULL, 0);


--
-- Data for Name: steadfast_queues; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.steadfast_queues VALUES ('hooks', true, 0);


--
-- Data for Name: vitals; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.vitals VALUES ('a', '2026-03-01 09:00:00+00', 2);


--
-- Name: steadfast_collisions_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.steadfast_collisions_id_seq', 1, true);


--
-- Name: steadfast_dead_messages_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.steadfast_dead_messages_id_seq', 1, true);


--
-- Name: steadfast_outbox_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.steadfast_outbox_id_seq', 9, true);


--
-- Name: steadfast_attempts steadfast_attempts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_attempts
    ADD CONSTRAINT steadfast_attempts_pkey PRIMARY KEY (job, fence);


--
-- Name: steadfast_collisions steadfast_collisions_digest_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_collisions
    ADD CONSTRAINT steadfast_collisions_digest_key UNIQUE (digest);


--
-- Name: steadfast_collisions steadfast_collisions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_collisions
    ADD CONSTRAINT steadfast_collisions_pkey PRIMARY KEY (id);


--
-- Name: steadfast_dead_messages steadfast_dead_messages_digest_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_dead_messages
    ADD CONSTRAINT steadfast_dead_messages_digest_key UNIQUE (digest);


--
-- Name: steadfast_dead_messages steadfast_dead_messages_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_dead_messages
    ADD CONSTRAINT steadfast_dead_messages_pkey PRIMARY KEY (id);


--
-- Name: steadfast_destinations steadfast_destinations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_destinations
    ADD CONSTRAINT steadfast_destinations_pkey PRIMARY KEY (name);


--
-- Name: steadfast_keys steadfast_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_keys
    ADD CONSTRAINT steadfast_keys_pkey PRIMARY KEY (key, scope, namespace);


--
-- Name: steadfast_migrations steadfast_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_migrations
    ADD CONSTRAINT steadfast_migrations_pkey PRIMARY KEY (version);


--
-- Name: steadfast_offsets steadfast_offsets_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_offsets
    ADD CONSTRAINT steadfast_offsets_pkey PRIMARY KEY (lineage);


--
-- Name: steadfast_outbox steadfast_outbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_outbox
    ADD CONSTRAINT steadfast_outbox_pkey PRIMARY KEY (id);


--
-- Name: steadfast_queues steadfast_queues_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_queues
    ADD CONSTRAINT steadfast_queues_pkey PRIMARY KEY (name);


--
-- Name: vitals vitals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.vitals
    ADD CONSTRAINT vitals_pkey PRIMARY KEY (patient_id, event_time);


--
-- Name: steadfast_collisions_sink; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_collisions_sink ON public.steadfast_collisions USING btree (sink, id);


--
-- Name: steadfast_dead_messages_sink; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_dead_messages_sink ON public.steadfast_dead_messages USING btree (sink, id);


--
-- Name: steadfast_keys_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_keys_expiry ON public.steadfast_keys USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: steadfast_keys_held; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_keys_held ON public.steadfast_keys USING btree (held_until) WHERE (held_until IS NOT NULL);


--
-- Name: steadfast_outbox_blocked; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_blocked ON public.steadfast_outbox USING btree (queue, ordering_key, id) WHERE (state = 'blocked'::text);


--
-- Name: steadfast_outbox_dead; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_dead ON public.steadfast_outbox USING btree (queue, id) WHERE (state = 'dead'::text);


--
-- Name: steadfast_outbox_done; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_done ON public.steadfast_outbox USING btree (queue, due_at) WHERE (state = 'done'::text);


--
-- Name: steadfast_outbox_key; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX steadfast_outbox_key ON public.steadfast_outbox USING btree (queue, idempotency_key) WHERE (idempotency_key IS NOT NULL);


--
-- Name: steadfast_outbox_new; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_new ON public.steadfast_outbox USING btree (queue, id) WHERE (state = 'new'::text);


--
-- Name: steadfast_outbox_ready; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_ready ON public.steadfast_outbox USING btree (queue, lane, due_at, id) WHERE (state = 'ready'::text);


--
-- Name: steadfast_outbox_running; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_running ON public.steadfast_outbox USING btree (queue, due_at) WHERE (state = 'running'::text);


--
-- Name: steadfast_outbox_scheduled; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX steadfast_outbox_scheduled ON public.steadfast_outbox USING btree (queue, due_at) WHERE (state = 'scheduled'::text);


--
-- Name: steadfast_outbox_turn; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX steadfast_outbox_turn ON public.steadfast_outbox USING btree (queue, ordering_key) WHERE ((ordering_key IS NOT NULL) AND (state = ANY (ARRAY['scheduled'::text, 'ready'::text, 'running'::text, 'dead'::text])));


--
-- Name: steadfast_outbox steadfast_outbox_prepare; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER steadfast_outbox_prepare BEFORE INSERT ON public.steadfast_outbox FOR EACH ROW EXECUTE FUNCTION public.steadfast_outbox_prepare();


--
-- Name: steadfast_attempts steadfast_attempts_job_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.steadfast_attempts
    ADD CONSTRAINT steadfast_attempts_job_fkey FOREIGN KEY (job) REFERENCES public.steadfast_outbox(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--


