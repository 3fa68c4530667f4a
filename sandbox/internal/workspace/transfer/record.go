package transfer

// The stream to and from jail/pid1/files.c has a record for each entry, parents first. It is simpler than a tar, so
// that the C stays small. A record has three fields, each ended by a NUL:
//
//	mode, size, uid, gid, and the time's seconds and nanoseconds, in decimal
//	the path, which is "" for the top and else starts with a slash
//	where a link leads; for a regular file, the path of an earlier one that it is a hard link to
//
// The content of any other regular file follows. A mode of 0 ends the stream. Towards a box, each folder
// comes again after its entries, with a size of -1, and gets its mode and time then.

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// typeFlags has the types of file that are copied.
var typeFlags = map[uint32]byte{unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink}

// recordReader has the methods of a tar.Reader.
type recordReader struct {
	stream *bufio.Reader
	io.LimitedReader
}

func (r *recordReader) Next() (*tar.Header, error) {
	var fields [3]string
	for i := range fields {
		field, err := r.stream.ReadSlice(0)
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		fields[i] = string(field[:len(field)-1])
	}
	var mode, uid, gid uint32
	var size, seconds, nanoseconds int64
	if _, err := fmt.Sscan(fields[0], &mode, &size, &uid, &gid, &seconds, &nanoseconds); err != nil || size < 0 {
		return nil, errors.New("the box sent a damaged record")
	} else if mode == 0 {
		return nil, io.EOF
	}
	h := &tar.Header{Name: fields[1], Linkname: fields[2], Mode: int64(mode), ModTime: time.Unix(seconds, nanoseconds)}
	switch flag, isCopied := typeFlags[mode&unix.S_IFMT]; {
	case !isCopied:
		h.Typeflag = tar.TypeChar
	case flag != tar.TypeReg:
		h.Typeflag = flag
	case h.Linkname != "":
		h.Typeflag = tar.TypeLink
	default:
		h.Typeflag, h.Size = flag, size
	}
	r.LimitedReader = io.LimitedReader{R: r.stream, N: h.Size}
	return h, nil
}

// recordWriter has the methods of a tar.Writer. Its names are "." or start with "./".
type recordWriter struct{ io.Writer }

func (w recordWriter) WriteHeader(h *tar.Header) error {
	mode, target := h.Mode|unix.S_IFREG, h.Linkname
	switch h.Typeflag {
	case tar.TypeDir:
		mode = h.Mode | unix.S_IFDIR
	case tar.TypeSymlink:
		mode = h.Mode | unix.S_IFLNK
	case tar.TypeLink:
		target = target[1:]
	}
	_, err := fmt.Fprintf(w, "%d %d 0 0 %d %d\x00%s\x00%s\x00", mode, h.Size, h.ModTime.Unix(), h.ModTime.Nanosecond(), strings.TrimSuffix(h.Name[1:], "/"), target)
	return err
}

func (w recordWriter) Close() error {
	_, err := io.WriteString(w, "0 0 0 0 0 0\x00\x00\x00")
	return err
}
