package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// mongo ACTION... drives the server at $URI.
func (s *script) mongo(args []string) {
	switch args[0] {
	case "own":
		s.ownServer()
	case "secured":
		s.securedServer()
	case "user": // NAME ROLE; sets $SECRET_URI
		s.addUser(args[1], args[2], s.Getenv("MDB"))
		s.Setenv("SECRET_URI", s.login(args[1]))
	case "role": // FILE
		s.addRole(args[1])
	case "kill":
		s.server.Kill()
	case "restart":
		s.Check(s.server.Restart(context.Background()))
	case "run": // COMMAND
		fmt.Fprintln(s.Stdout(), string(s.runCommand(s.Getenv("MDB"), args[1])))
	case "find": // COLLECTION; prints a document a line
		var reply struct {
			Cursor struct{ FirstBatch []json.RawMessage }
		}
		s.Check(json.Unmarshal(s.runCommand(s.Getenv("MDB"),
			fmt.Sprintf(`{"find": %q, "sort": {"_id": 1}, "batchSize": 1000}`, args[1])), &reply))
		out := s.Stdout() // replaces the last command's output, even if there is no document
		for _, document := range reply.Cursor.FirstBatch {
			fmt.Fprintln(out, string(document))
		}
	default:
		s.Fatalf("no such action")
	}
}

func (s *script) runCommand(database, text string) []byte {
	var command bson.D
	s.Check(bson.UnmarshalExtJSON([]byte(text), false, &command))
	client, err := mongo.Connect(options.Client().ApplyURI(s.Getenv("URI")))
	s.Check(err)
	defer func() { _ = client.Disconnect(context.Background()) }()
	reply, err := client.Database(database).RunCommand(context.Background(), command).Raw()
	s.Check(err)
	printed, err := bson.MarshalExtJSON(reply, false, false)
	s.Check(err)
	return printed
}

func (s *script) ownServer(args ...string) {
	server, err := mongod.Start(context.Background(), mongod.Options{Args: args})
	s.Check(err)
	s.Defer(server.Stop)
	s.server = server
	s.Setenv("URI", server.URI())
}

// securedServer starts one that wants a login, and makes $URI its administrator's, over TLS.
func (s *script) securedServer() {
	own, certificate, memberKey := testenv.NewCertificate(), s.MkAbs("server.pem"), s.MkAbs("member.key")
	s.Check(os.WriteFile(certificate, slices.Concat(own.PEM, own.KeyPEM), 0o600))
	s.Check(os.WriteFile(memberKey, []byte(rand.Text()), 0o600))
	// Package mongod starts a server in plain text, so TLS is required only afterwards.
	s.ownServer("--keyFile", memberKey, "--tlsMode", "preferTLS", "--tlsCertificateKeyFile", certificate, "--tlsCAFile",
		certificate,
		"--tlsAllowConnectionsWithoutCertificates")
	s.Setenv("ADDR", s.server.Addr())
	s.addUser("root", "root", "admin")
	s.Setenv("URI", s.login("root"))
	s.runCommand("admin", `{"setParameter": 1, "tlsMode": "requireTLS"}`)
}

const awkwardPassword = "p@ss/" + password

func (s *script) addUser(name, role, database string) {
	s.runCommand("admin", fmt.Sprintf(`{"createUser": %q, "pwd": %q, "roles": [{"role": %q, "db": %q}]}`, name,
		awkwardPassword, role, database))
}

func (s *script) login(name string) string {
	return fmt.Sprintf("mongodb://%s@%s/?tls=true&tlsCAFile=%s", url.UserPassword(name, awkwardPassword),
		s.server.Addr(), url.QueryEscape(s.MkAbs("server.pem")))
}

// addRole runs a createRole command whose database is written DATABASE.
func (s *script) addRole(file string) {
	s.runCommand(s.Getenv("MDB"), strings.ReplaceAll(s.ReadFile(file), "DATABASE", s.Getenv("MDB")))
}
