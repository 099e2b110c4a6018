<?php

namespace App;

use Illuminate\Database\Eloquent\Model;
use Illuminate\Database\Eloquent\Relations\HasMany;

class Customer extends Model
{
    public const COUNT = 100;

    public $timestamps = false;
    protected $table = 'laravel_customers';
    protected $guarded = [];

    public function purchases(): HasMany
    {
        return $this->hasMany(Purchase::class)->orderBy('day');
    }
}
