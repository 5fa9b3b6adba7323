package manifest

import (
	"encoding/base64"
	"fmt"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/storage/frame"
)

const (
	// Every release, past or future, starts the identity file with this line.
	levelLine      = "format.version=%d\n"
	identityFormat = levelLine + "cluster.id=%q\nnode.id=%d\ndirectory.id=%s\n"
)

// Identity says whose data a directory holds. It is the content of IdentityFile.
type Identity struct {
	ClusterID string // It is empty until the node has joined a cluster.
	NodeID    int32
	// DirectoryID is drawn at random when the directory is formatted, so the cluster can tell that a disk was replaced.
	DirectoryID [16]byte
	// FormatLevel is the highest level that anything in the directory may have.
	FormatLevel format.Level
}

// Encode returns the file's content. It is text, so that an operator can read it.
func (id Identity) Encode() []byte {
	text := fmt.Appendf(nil, identityFormat, id.FormatLevel, id.ClusterID, id.NodeID, FormatUUID(id.DirectoryID))
	return fmt.Appendf(text, "checksum=%08x\n", frame.Checksum(0, text))
}

// ParseIdentity reverses Identity.Encode. It refuses a level that this build does not know.
func ParseIdentity(data []byte) (Identity, error) {
	// The level comes first, since a later release may lay the rest out differently, and that is not damage.
	var id Identity
	if _, err := fmt.Sscanf(string(data), levelLine, &id.FormatLevel); err == nil && !id.FormatLevel.Known() {
		return id, fmt.Errorf("it has format version %d, and this program knows only versions %d to %d",
			id.FormatLevel, format.Oldest, format.Newest)
	}

	var directoryID string
	_, err := fmt.Sscanf(string(data), identityFormat, &id.FormatLevel, &id.ClusterID, &id.NodeID, &directoryID)
	id.DirectoryID, _ = parseUUID(directoryID)

	// Encoding it again checks the checksum and every other byte.
	if err != nil || string(id.Encode()) != string(data) {
		return id, fmt.Errorf("%s is damaged", IdentityFile)
	}
	return id, nil
}

// FormatUUID returns an ID as Kafka prints it.
func FormatUUID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

func parseUUID(text string) (id [16]byte, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(id) {
		return id, false
	}
	return [16]byte(raw), true
}
