package console

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	maxDownloads = 4
	// maxJSONDownloadBytes bounds a record that is downloaded as JSON, which takes several copies of it in memory.
	maxJSONDownloadBytes = 16 << 20
)

// download sends the field that the parameter "field" names, as it is or as a hex dump. Without one it sends the record as JSON.
func (r *pageRequest) download(w http.ResponseWriter) error {
	at, err := r.findRecordAddress()
	if err != nil {
		return err
	}
	switch name, way := strings.ToLower(r.text("field")), strings.ToLower(r.text("as")); {
	case name == "" && (way == "" || way == asJSON):
		return r.downloadJSON(w, at)
	case (name == "key" || name == "value") && (way == "" || way == asHex):
		return r.downloadField(w, at, name, way == asHex)
	}
	return badField("field", "a download is of field=key or field=value, perhaps with as=hex, or else of the whole record as JSON")
}

// beginDownload never lets a browser show what follows, since a record may hold a page with a script.
func beginDownload(w http.ResponseWriter, at find.Address, suffix string) {
	name := fmt.Sprintf("%s-%d-%d%s", at.Topic, at.Partition, at.Offset, suffix)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
}

func (r *pageRequest) downloadJSON(w http.ResponseWriter, at find.Address) error {
	m, err := r.readRecord(at, 0, private.MaxFieldBytes)
	if err != nil {
		return err
	}
	if m.Key.Size+m.Value.Size+m.Headers.Size > maxJSONDownloadBytes {
		const advice = "The record is larger than the 16 MiB that the console makes into JSON. " +
			"Download its value, or use klamm consume --json."
		return statusError{http.StatusUnprocessableEntity, advice}
	}
	err = find.Complete(&m, func(start, size int) (private.Match, error) { return r.readRecord(at, start, size) })
	if err != nil {
		return err
	}

	record := recordjson.From(find.Record(at.Topic, &m))
	record.Transaction = string(m.Txn)
	if reader := r.schemaReader(); reader != nil {
		record.Decode(r.Context(), reader)
	}
	beginDownload(w, at, ".json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record) // It fails only if the browser has gone.
	return nil
}

// downloadField holds one piece in memory at a time, so the field may have any size.
func (r *pageRequest) downloadField(w http.ResponseWriter, at find.Address, name string, inHex bool) error {
	read := func(start int) (private.Part, error) {
		m, err := r.readRecord(at, start, private.MaxFieldBytes)
		if name == "key" {
			return m.Key, err
		}
		return m.Value, err
	}
	first, err := read(0)
	switch {
	case err != nil:
		return err
	case first.Bytes == nil:
		return statusError{http.StatusNotFound, "The record's " + name + " is null."}
	case inHex:
		beginDownload(w, at, "-"+name+".hex.txt")
	default:
		beginDownload(w, at, "-"+name+extensionOf(first))
		w.Header().Set("Content-Length", strconv.Itoa(first.Size))
	}

	for piece, start := first, 0; ; {
		data := piece.Bytes
		if inHex {
			data = appendHexDump(nil, data, start)
		}
		err := sendNow(w, data)
		start += len(piece.Bytes)
		if err == nil && start >= first.Size {
			return nil
		}
		if err == nil {
			piece, err = read(start)
		}
		if err != nil || piece.Size != first.Size {
			// The status has gone out. Only a broken connection can keep the browser from taking a part for the whole.
			panic(http.ErrAbortHandler)
		}
	}
}

func extensionOf(part private.Part) string {
	switch {
	case !isText(part):
		return ".bin"
	case part.Whole() && json.Valid(part.Bytes):
		return ".json"
	}
	return ".txt"
}
