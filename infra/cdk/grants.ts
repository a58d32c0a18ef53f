import type { Grant, IGrantable } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import { Construct } from "constructs";
import * as z from "zod";
import { fields, name } from "../../shared/protocol/fields.ts";
import type { Role } from "../../shared/protocol/grants.ts";
import { deploymentName } from "../../shared/protocol/names.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { Access, callerPermissions } from "./access.ts";
import { refuseTokens } from "./props.ts";

export interface GrantOptions {
  /**
   * The one namespace that the holder can see and change.
   * @default the whole deployment
   */
  readonly namespace?: string;
}

const grantOptions = fields({ namespace: name.optional() });

/** A deployment, as far as its callers need it: its name and its grants. */
export abstract class TaskberthGrants extends Construct {
  /** What callers pass as `deployment`, or set as `TASKBERTH_DEPLOYMENT`. */
  abstract readonly deployment: string;
  protected abstract readonly access: Access;

  /** Makes sure that a namespace can be granted, if that is up to this stack. */
  protected abstract declareNamespace(namespace: string): void;

  /**
   * Lets a producer submit tasks, and read, cancel, resume, retry, move and delete any by its id. Without a namespace, it
   * may also send to the intake queue.
   */
  grantSubmit(grantee: IGrantable, options?: GrantOptions): Grant {
    return this.#grant("producer", grantee, options);
  }

  /** Lets a worker register, report and poll its inbox. A worker whose handlers submit tasks needs `grantSubmit` too. */
  grantWork(grantee: IGrantable, options?: GrantOptions): Grant {
    return this.#grant("worker", grantee, options);
  }

  /**
   * Lets an operator use the command line and the console: list, pause, cordon, and act on any task. Without a
   * namespace, it may also drain the deployment and see the intake messages that were set aside.
   */
  grantOperate(grantee: IGrantable, options?: GrantOptions): Grant {
    return this.#grant("operator", grantee, options);
  }

  /** Allows all that an operator reads, inputs and results included, and no change. */
  grantRead(grantee: IGrantable, options?: GrantOptions): Grant {
    return this.#grant("operator", grantee, options, { readsOnly: true });
  }

  #grant(role: Role, grantee: IGrantable, options: GrantOptions = {}, { readsOnly = false } = {}): Grant {
    refuseTokens(options, "grant");
    const { namespace } = validate(grantOptions, options, "grant");
    if (namespace !== undefined) this.declareNamespace(namespace);
    const reach = { namespace, readsOnly };
    return this.access.grant(grantee, callerPermissions(role, reach), reach);
  }
}

export interface ImportOptions {
  /** The deployment's `encryptionKey`, if it has one. Its workers need that to read their inboxes. */
  readonly encryptionKey?: IKey;
}

const importOptions = fields({ encryptionKey: z.unknown().optional() });

/** A deployment of another CDK app, in the same account and region. */
export class ImportedTaskberth extends TaskberthGrants {
  readonly deployment: string;
  protected readonly access: Access;

  constructor(scope: Construct, id: string, deployment: string, options: ImportOptions) {
    super(scope, id);
    refuseTokens(deployment, "deployment");
    validate(importOptions, options, "fromDeploymentName options");
    this.deployment = validate(deploymentName, deployment, "deployment");
    this.access = new Access(this, { deployment, key: options.encryptionKey });
  }

  /** That is up to the deployment's own stack. */
  protected declareNamespace(): void {}
}
