package config

import "testing"

func TestPropertiesAreReadAsJavaDoes(t *testing.T) {
	type values = map[string]string
	for text, want := range map[string]values{
		"a=1\rb:2\r\nc 3\nd\n\fe \t= = 5 ":     {"a": "1", "b": "2", "c": "3", "d": "", "e": "= 5 "},
		"ssl.client\\\n   .auth=required":      {"ssl.client.auth": "required"},
		"a=1\\\n#2\n# comment\\\nb=2\n! c":     {"a": "1#2", "b": "2"},
		"a=1\\\n\nb=2\\\\\nc=3\\":              {"a": "1", "b": `2\`, "c": "3"},
		"=====\n":                              {"": "===="},
		`a\=\ b=\t\q\u00e9\ud83d\ude00\\u0041`: {"a= b": "\tqé😀\\u0041"},
		"latin=caf\xe9\nutf8=café":             {"latin": "café", "utf8": "café"},
		"a=1\na=2":                             {"a": "2"},
	} {
		got, err := parseProperties([]byte(text))
		failsWith(t, text, err, "")
		equal(t, text, got, want)
	}
	for text, want := range map[string]string{"\na=C:\\users": `line 2: \u must be followed`, `a=\ud83d`: "half of a surrogate pair"} {
		_, err := parseProperties([]byte(text))
		failsWith(t, text, err, want)
	}
}

func TestSettingsSavedAsUTF16(t *testing.T) {
	file, err := FromFile(newRoot(t, files{"f": "\xff\xfea\x00=\x00\xe9\x00\r\x00\n\x00"}) + "/f")
	failsWith(t, "UTF-16", err, "")
	equal(t, "UTF-16", file.Values, pairs("a=é"))
}

func TestSlipsInAFile(t *testing.T) {
	const keyLine = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
	const mounted = "/mnt/shared/config/server.properties"
	const content = "a.b=1\n\uFEFFssl.client.auth=required\nlisteners=SSL://:1\nssl.keystore.key=-----BEGIN\n" + keyLine
	o := mustStart(t, files{mounted: content}, "")
	equal(t, "a name after a byte-order mark", ssl(o).ClientAuth, "required")
	equal(t, "notes on a key's line", []int{notesWith(o.notes, keyLine), notesWith(o.notes, "part of a key")}, []int{0, 1})
	equal(t, "an empty file", notesWith(mustStart(t, files{mounted: ""}, "").notes, "holds no settings"), 1)
	err := startImage(t, files{mounted: "sasl.jaas.config=PlainLoginModule required \\ \n user_a=\"b\";"}, "").err
	failsWith(t, "a space after the backslash", err, `"user_a" is cut off`)
}
