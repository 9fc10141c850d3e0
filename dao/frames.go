package dao

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of a full HTTP/2 frame, as nearly all of a backlog's are.
const frameBytes = 16 << 10

var frames = sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}

// framePool spares full frames the clearing that gRPC's own pool does. gRPC writes over all that it asks for.
type framePool struct{}

func (framePool) Get(length int) *[]byte {
	if length != frameBytes {
		return mem.DefaultBufferPool().Get(length)
	}
	frame := frames.Get().(*[]byte)
	*frame = (*frame)[:length]
	return frame
}

func (framePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		frames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
