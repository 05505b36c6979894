// Package mskiam authenticates to Amazon MSK with IAM credentials from the AWS
// SDK's default chain. Only the hark command imports it, so that no listener
// links the SDK.
//
//	mechanism, err := mskiam.NewMechanism(clientprops.IAMOptions{Profile: "shop"})
//	option := kgo.SASL(mechanism)
package mskiam

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/twmb/franz-go/pkg/sasl"
	saslaws "github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/hark-go/hark/internal/clientprops"
	"github.com/hark-go/hark/internal/record"
)

const (
	// retrieveTimeout is shorter than the connection check at start, so that the
	// error names a credential source that does not respond.
	retrieveTimeout = 7 * time.Second

	// defaultSessionName is that of AWS's Java library, which trust policies may require.
	defaultSessionName = "aws-msk-iam-auth"
)

// NewMechanism returns the AWS_MSK_IAM mechanism. It reads the AWS configuration
// files; credentials are retrieved at the first authentication, and again when they expire.
func NewMechanism(options clientprops.IAMOptions) (sasl.Mechanism, error) {
	loadOptions := []func(*config.LoadOptions) error{
		config.WithSharedConfigProfile(options.Profile),
		config.WithRegion(options.STSRegion),
		config.WithDefaultRegion("aws-global"),
	}
	if options.AccessKeyID != "" {
		static := credentials.NewStaticCredentialsProvider(options.AccessKeyID, options.SecretAccessKey, options.SessionToken)
		loadOptions = append(loadOptions, config.WithCredentialsProvider(static))
	}
	awsConfig, err := config.LoadDefaultConfig(context.Background(), loadOptions...)
	if err != nil {
		return nil, fmt.Errorf("%w: loading the AWS configuration: %w", record.ErrConfig, err)
	}
	if options.RoleARN == "" {
		return mechanism{awsConfig.Credentials}, nil
	}
	role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(awsConfig), options.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = cmp.Or(options.RoleSessionName, defaultSessionName)
		if options.RoleExternalID != "" {
			o.ExternalID = &options.RoleExternalID
		}
	})
	return mechanism{aws.NewCredentialsCache(role)}, nil
}

// mechanism is franz-go's, with errors that wrap [record.ErrAuthentication].
type mechanism struct{ provider aws.CredentialsProvider }

func (mechanism) Name() string { return clientprops.IAM }

func (m mechanism) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	retrieveCtx, cancel := context.WithTimeout(ctx, retrieveTimeout)
	defer cancel()
	keys, err := m.provider.Retrieve(retrieveCtx)
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // it can quote the keys that the process printed
		err = errors.New("the profile's credential_process failed or printed invalid credentials: run it by itself to see why")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w: retrieving AWS credentials (check AWS_ACCESS_KEY_ID, AWS_PROFILE, awsProfileName and awsRoleArn): %w",
			record.ErrAuthentication, err)
	}
	auth := saslaws.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}
	session, message, err := auth.AsManagedStreamingIAMMechanism().Authenticate(ctx, address)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w: set AWS_REGION to the cluster's region", record.ErrAuthentication, err)
	}
	return session, message, nil
}
