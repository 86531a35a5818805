package harness

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// Properties writes a file for --client-config and kcat -F.
func (s *Site) Properties(lines ...string) string {
	path := s.Dir + "/client.properties"
	Check(s.T, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

const (
	StorePassword = "changeit"
	// userPassword has what Java's properties and JAAS must each escape.
	UserPassword = `open=sesame:"42"`
)

// WantNoSecret checks that the text lacks "sesame", which every password in these tests contains.
func WantNoSecret(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(text, "sesame") {
		t.Errorf("%s shows the secret:\n%s", what, text)
	}
}

// WriteTrustStore writes a certificate as a trust store of Java's. The kind is JKS, PKCS12 or PEM.
func WriteTrustStore(t *testing.T, path, kind string, certificate *x509.Certificate) {
	content := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	Check(t, os.WriteFile(path+".pem", content, 0o600))
	if kind == "PEM" {
		Check(t, os.Rename(path+".pem", path))
		return
	}
	Keytool(t, "-importcert", "-noprompt", "-file", path+".pem", "-keystore", path, "-storetype", kind, "-storepass", StorePassword)
}

// Keytool runs Java's keytool.
func Keytool(t testing.TB, args ...string) {
	t.Helper()
	if output, err := exec.Command(testenv.JavaTool(t, "keytool"), append(args, "-J-XX:TieredStopAtLevel=1")...).CombinedOutput(); err != nil {
		t.Fatalf("keytool: %v\n%s", err, output)
	}
}
