package replica

import (
	"context"
	"errors"
	"time"

	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// namespacePeriod is how soon a running replica notices that its database has been given a namespace.
const namespacePeriod = time.Second

// awaitDatabase waits until the replica's database answers, and returns the namespace to consume
// from. It fails if the schema does not suit this program, or if ctx ends.
//
// A replica that has worked before waits for a schema that is missing or old, because that is how a restore looks.
func (r *Replica) awaitDatabase(ctx context.Context, hasWorked bool) (wire.Namespace, error) {
	if r.DB == nil {
		return r.Namespace, nil
	}
	retrier := &pause.Retrier{Log: r.Log, What: "reach Postgres"}
	for {
		namespace, err := r.readNamespace(ctx)
		mayBeRestoring := hasWorked && errors.Is(err, schema.ErrOutdated)
		if err == nil || (schema.Unsuitable(err) && !mayBeRestoring) {
			return namespace, err
		}
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		wait := retrier.Failed(err)
		r.setTrouble(retrier.String())
		pause.For(ctx, wait)
	}
}

func (r *Replica) readNamespace(ctx context.Context) (wire.Namespace, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Statement)
	defer cancel()
	if err := schema.Check(ctx, r.DB); err != nil {
		return "", err
	}
	if !r.UseDatabasesNamespace {
		return r.Namespace, nil
	}
	return schema.Namespace(ctx, r.DB)
}

// awaitOtherNamespace returns when the database's namespace is no longer the given one, or ctx ends.
// Trouble with the database is for the loop to report.
func (r *Replica) awaitOtherNamespace(ctx context.Context, current wire.Namespace) {
	for pause.For(ctx, pause.OnBeat(namespacePeriod)) {
		bounded, cancel := context.WithTimeout(ctx, r.Statement)
		namespace, err := schema.Namespace(bounded, r.DB)
		cancel()
		if err == nil && namespace != current {
			r.Log.Info("the database has another namespace now, and this consumer moves to it", "namespace", namespace)
			return
		}
	}
}
