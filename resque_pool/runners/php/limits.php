<?php

// What an app's onFailure hook is given when the pool has ended a job for passing a limit.

declare(strict_types=1);

if (!class_exists('JobTimeout')) {
    class JobTimeout extends ResquePool\Library\DirtyExit
    {
    }
}
if (!class_exists('MemoryLimit')) {
    class MemoryLimit extends ResquePool\Library\DirtyExit
    {
    }
}
