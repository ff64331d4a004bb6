package jsonl

import (
	"bufio"
	"context"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine has room for the largest payload, even if every byte of it is escaped.
const maxLine = 64 << 20

var errTooLong = errors.New("longer than 64 MiB: write one event on each line, with a payload of at most 8 MiB")

// A lineReader splits its input into lines. Unlike bufio.Scanner, it looks at each byte once, however long a line is.
type lineReader struct{ input *bufio.Reader }

// newLineReader returns a reader that fails as soon as ctx ends, even while the input is silent.
func newLineReader(ctx context.Context, input io.Reader) lineReader {
	// A read from the input cannot be interrupted, but a read from a pipe can.
	reading, writing := io.Pipe()
	context.AfterFunc(ctx, func() { writing.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(writing, input)
		writing.CloseWithError(err)
	}()
	// A byte order mark is dropped. If it says UTF-16, as it does in files from PowerShell, the text is converted.
	decoded := transform.NewReader(reading, unicode.BOMOverride(transform.Nop))
	return lineReader{input: bufio.NewReaderSize(decoded, 64<<10)}
}

// next returns the next line, or io.EOF if there is none.
func (r lineReader) next() ([]byte, error) {
	var line []byte
	for {
		part, err := r.input.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > maxLine:
			return nil, errTooLong
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF) && len(line) > 0:
			return line, nil
		default:
			return line, err
		}
	}
}
