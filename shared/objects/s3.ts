// The requests to the bucket. Few invocations make one, so the functions import this file on first use.

import { DeleteObjectCommand, GetObjectCommand, PutObjectCommand, type S3Client } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import type { Clock } from "../protocol/clock.ts";
import type { SignedRequest } from "../protocol/objects.ts";
import type { ObjectForm } from "../protocol/packing.ts";

export { S3Client } from "@aws-sdk/client-s3";

/** By default the AWS SDK would sign the checksum of an empty body into a PUT. */
export const S3_SETTINGS = {
  requestChecksumCalculation: "WHEN_REQUIRED",
  responseChecksumValidation: "WHEN_REQUIRED",
} as const;

const CHECKSUM_HEADER = "x-amz-checksum-sha256";

export type Bucket = ReturnType<typeof bucketOf>;

export function bucketOf(s3: S3Client, Bucket: string, clock: Clock) {
  const validity = () => ({ expiresIn: 15 * 60, signingDate: new Date(clock.now()) });
  return {
    s3,

    /** The size and the checksum are signed, so S3 takes no other content under this URL. */
    async signUpload(Key: string, { size, sha256 }: ObjectForm): Promise<SignedRequest> {
      const command = new PutObjectCommand({ Bucket, Key, ContentLength: size, ChecksumSHA256: sha256 });
      const url = await getSignedUrl(s3, command, { ...validity(), unhoistableHeaders: new Set([CHECKSUM_HEADER]) });
      return { url, headers: { "content-length": String(size), [CHECKSUM_HEADER]: sha256 } };
    },

    async signDownload(Key: string): Promise<SignedRequest> {
      return { url: await getSignedUrl(s3, new GetObjectCommand({ Bucket, Key }), validity()), headers: {} };
    },

    async remove(Key: string): Promise<void> {
      await s3.send(new DeleteObjectCommand({ Bucket, Key }));
    },
  };
}
