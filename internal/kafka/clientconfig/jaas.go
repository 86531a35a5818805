package clientconfig

import (
	"cmp"
	"regexp"
)

// A login in JAAS's syntax looks like: a.b.PlainLoginModule required username="u" password="p";
var (
	jaasLogin  = regexp.MustCompile(`(?s)^[\w.]+\.(?:Plain|Scram)LoginModule\s+\w+((?:\s+` + jaasOption.String() + `)*)\s*;\s*$`)
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// jaasAccount returns the account in a value of sasl.jaas.config.
func jaasAccount(config property) (user, password string, err error) {
	login := jaasLogin.FindStringSubmatch(config.value)
	if login == nil {
		return "", "", config.refuse(`it must be a PlainLoginModule or ScramLoginModule, as in: MODULE required username="…" password="…";`)
	}
	options := map[string]string{}
	for _, option := range jaasOption.FindAllStringSubmatch(login[1], -1) {
		value := option[2]
		if value[0] == '"' || value[0] == '\'' {
			value = jaasEscape.ReplaceAllStringFunc(value[1:len(value)-1], func(escape string) string {
				return cmp.Or(map[string]string{`\n`: "\n", `\r`: "\r", `\t`: "\t"}[escape], escape[1:])
			})
		}
		options[option[1]] = value
	}
	if options["tokenauth"] == "true" {
		return "", "", config.refuse("topicfs cannot log in with a delegation token")
	}
	return options["username"], options["password"], nil
}
