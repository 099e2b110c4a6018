<?php

// Laravel with Eloquent, Blade and Mail, from Debian's packages. Run `prepare` first.

require __DIR__ . '/app/boot.php';
require __DIR__ . '/../php_stage.php';

class Mail
{
    public $args, $queue, $job;

    public function perform()
    {
        App\Statement::sendTo(random_int(1, App\Customer::COUNT));
        fwrite(DONE, '.');
    }
}
