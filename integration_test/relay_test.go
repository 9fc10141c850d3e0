package integration

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// relay passes connections on to a server, and can drop them.
type relay struct {
	net.Listener
	open sync.Map
}

func relayTo(t *testing.T, address string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	r := &relay{Listener: listener}
	t.Cleanup(func() { _ = r.Close(); r.drop() })
	pump := func(to, from net.Conn) {
		r.open.Store(from, true)
		_, _ = io.Copy(to, from)
		_ = to.Close()
		r.open.Delete(from)
	}
	go func() {
		for {
			client, err := r.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pump(client, server)
			go pump(server, client)
		}
	}()
	return r
}

func (r *relay) drop() {
	for connection := range r.open.Range {
		_ = connection.(net.Conn).Close()
	}
}
