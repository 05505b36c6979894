package clientprops

import "strings"

// IAMOptions are the JAAS options of Amazon MSK's IAMLoginModule. The zero
// value selects the default AWS credential chain.
type IAMOptions struct {
	Profile, STSRegion string

	// RoleARN is a role to assume. The fields after it are used only with it.
	RoleARN, RoleSessionName, RoleExternalID string

	// AccessKeyID, SecretAccessKey and SessionToken, if set, are the credentials that assume the role.
	AccessKeyID, SecretAccessKey, SessionToken string
}

// IAMError says that settings are valid but need AWS credentials. Loading them
// takes the AWS SDK, which only the hark command links.
type IAMError struct{ Options IAMOptions }

func (*IAMError) Error() string {
	return "only the hark command loads AWS credentials for " + IAM + ": in a program, set security.protocol=SSL, remove the sasl.* settings, " +
		"and append kgo.SASL(aws.ManagedStreamingIAM(...)) to Config.Options, with aws from github.com/twmb/franz-go/pkg/sasl/aws"
}

const (
	iamCallbackHandler      = "software.amazon.msk.auth.iam.IAMClientCallbackHandler"
	iamOAuthCallbackHandler = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"
)

// hasIAMCallbackHandler reports whether OAUTHBEARER is set up to carry IAM
// credentials. An MSK port that accepts that also accepts AWS_MSK_IAM.
func hasIAMCallbackHandler(s *propertySet) bool {
	return s.hasValue("sasl.login.callback.handler.class", func(value string) bool { return value == iamOAuthCallbackHandler })
}

func readIAMOptions(s *propertySet) IAMOptions {
	checkAllowedValues(s, s.takeEntry("sasl.client.callback.handler.class"), iamCallbackHandler, iamOAuthCallbackHandler)
	checkAllowedValues(s, s.takeEntry("sasl.login.callback.handler.class"), iamOAuthCallbackHandler, iamCallbackHandler)
	takeOption := func(name string) entry { return s.takeEntry(jaasOption + strings.ToLower(name)) }
	// These tune the Java library's logging, retries and fallback to another identity.
	for _, name := range []string{"awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs", "awsAddDefaultProviders"} {
		takeOption(name)
	}

	options := IAMOptions{Profile: takeOption("awsProfileName").value, RoleARN: takeOption("awsRoleArn").value}
	takeRoleOption := func(name string) string {
		e := takeOption(name)
		if e.value != "" && options.RoleARN == "" {
			s.addEntryError(e, "would go unused: set awsRoleArn, or remove this")
		}
		return e.value
	}
	options.STSRegion = takeOption("awsStsRegion").value
	options.RoleSessionName = takeRoleOption("awsRoleSessionName")
	options.RoleExternalID = takeRoleOption("awsRoleExternalId")
	options.AccessKeyID = takeRoleOption("awsRoleAccessKeyId")
	options.SecretAccessKey = takeRoleOption("awsRoleSecretAccessKey")
	options.SessionToken = takeRoleOption("awsRoleSessionToken")
	if options.AccessKeyID+options.SecretAccessKey+options.SessionToken != "" && (options.AccessKeyID == "" || options.SecretAccessKey == "") {
		s.addError("%s: give both awsRoleAccessKeyId and awsRoleSecretAccessKey, or neither", jaasKey)
	}
	return options
}
