// Package written reads back the events of one transaction, for the packages that help with tests.
package written

// SQL returns the events that transaction $1 has written or, if that is NULL, the current one. They come
// as a JSON array of outbox.Event, in order, with delayed events last.
const SQL = `
	SELECT coalesce(json_agg(json_build_object(
	    'ID', event_id, 'Stream', stream, 'Key', key, 'Type', type, 'Headers', headers,
	    'Payload', encode(payload, 'base64'), 'DeliverAt', deliver_at, 'Timer', timer
	) ORDER BY deliver_at NULLS FIRST, id), '[]')::text
	FROM (SELECT id, txid, event_id, stream, key, type, headers, payload, NULL AS deliver_at, NULL AS timer
	      FROM tailpost.outbox
	      UNION ALL
	      SELECT id, txid, event_id, stream, key, type, headers, payload, deliver_at, timer FROM tailpost.delayed) event
	WHERE txid = (SELECT coalesce($1::text::xid8, pg_current_xact_id_if_assigned()))`
