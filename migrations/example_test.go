package migrations_test

import (
	"context"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/migrations"
)

func ExampleUp() {
	ctx := context.Background()
	db, err := pgxpool.New(ctx, os.Getenv("TAILPOST_DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	if err := migrations.Up(ctx, db); err != nil {
		log.Fatal(err)
	}
}

func ExampleFS() {
	names, _ := fs.Glob(migrations.FS(), "*.sql")
	fmt.Println(names[0])
	// Output: 00001_outbox.sql
}
