// The requests to the bucket. Few invocations make one, so this file is imported on first use.

import { DeleteObjectCommand, GetObjectCommand, PutObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import type { Platform } from "../platform.ts";
import type { SignedRequest } from "../protocol/objects.ts";
import type { ObjectForm } from "../protocol/packing.ts";

export { S3Client } from "@aws-sdk/client-s3";

/** By default the AWS SDK would sign the checksum of an empty body into a PUT. */
export const S3_SETTINGS = {
  requestChecksumCalculation: "WHEN_REQUIRED",
  responseChecksumValidation: "WHEN_REQUIRED",
} as const;

const CHECKSUM_HEADER = "x-amz-checksum-sha256";

const validity = ({ clock }: Platform) => ({ expiresIn: 15 * 60, signingDate: new Date(clock.now()) });

/** The size and the checksum are signed, so S3 takes no other content under this URL. */
export async function signUpload(
  platform: Platform,
  Key: string,
  { size, sha256 }: ObjectForm,
): Promise<SignedRequest> {
  const Bucket = platform.resources.bucketName;
  const command = new PutObjectCommand({ Bucket, Key, ContentLength: size, ChecksumSHA256: sha256 });
  const options = { ...validity(platform), unhoistableHeaders: new Set([CHECKSUM_HEADER]) };
  const url = await getSignedUrl(await platform.s3(), command, options);
  return { url, headers: { "content-length": String(size), [CHECKSUM_HEADER]: sha256 } };
}

export async function signDownload(platform: Platform, Key: string): Promise<SignedRequest> {
  const command = new GetObjectCommand({ Bucket: platform.resources.bucketName, Key });
  return { url: await getSignedUrl(await platform.s3(), command, validity(platform)), headers: {} };
}

export async function deleteObject(platform: Platform, Key: string): Promise<void> {
  await (await platform.s3()).send(new DeleteObjectCommand({ Bucket: platform.resources.bucketName, Key }));
}
